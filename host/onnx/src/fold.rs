//! Arithmetic on shapes, which exporters write as operators on short lists of integers.
//!
//! Whatever this declines goes to the operator's expansion, which also reports the node's mistakes.

use crate::ElementType;
use crate::operators::Call;
use crate::value::{Integers, MOST_ON_HOST, Value};

/// The output of a node whose inputs are all on the host, if it is a scalar or a short vector.
pub(crate) fn fold(c: &Call<'_>) -> Option<Value> {
    if c.node.outputs.len() != 1 || c.inputs.iter().flatten().any(|it| it.on_host().is_none()) {
        return None;
    }
    let input = |at: usize| c.optional(at)?.on_host();
    let (x, element) = (input(0)?, c.optional(0)?.element);
    let (rank, len) = (x.shape().len(), x.values.len() as i64);
    let same = |rank| Some(Value::host(element, rank, x.values.iter().copied()));
    let is_first_axis = |axes: &[i64]| matches!(axes, [0] | [-1]);
    let arithmetic = |f: fn(i64, i64) -> Option<i64>| {
        each(c, element, |it| it[1..].iter().try_fold(it[0], |a, &b| f(a, b)))
    };
    let binary = |f| arithmetic(f).filter(|_| c.inputs.len() == 2);
    let compare = |f: fn(&i64, &i64) -> bool| {
        each(c, ElementType::BOOL, |it| Some(f(&it[0], it.get(1)?).into()))
    };
    match c.node.operator.name {
        "Add" => binary(|a, b| Some(a.wrapping_add(b))),
        "Sub" => binary(|a, b| Some(a.wrapping_sub(b))),
        "Mul" | "And" => binary(|a, b| Some(a.wrapping_mul(b))),
        "Or" => binary(|a, b| Some(a | b)),
        "Div" => binary(i64::checked_div),
        "Mod" => binary(|a, b| (a >= 0 && b > 0).then(|| a % b)),
        "Max" => arithmetic(|a, b| Some(a.max(b))),
        "Min" => arithmetic(|a, b| Some(a.min(b))),
        "Neg" => each(c, element, |it| Some(it[0].wrapping_neg())),
        "Not" => each(c, element, |it| Some((it[0] == 0).into())),
        "Equal" => compare(i64::eq),
        "Less" => compare(i64::lt),
        "LessOrEqual" => compare(i64::le),
        "Greater" => compare(i64::gt),
        "GreaterOrEqual" => compare(i64::ge),
        "Where" => {
            each(c, c.optional(1)?.element, |it| it.get(if it[0] != 0 { 1 } else { 2 }).copied())
        }
        "Cast" => {
            let to = ElementType::from_code(c.int("to", 0).ok()?);
            Value::fits_host(to, x.shape()).then(|| Value::host(to, rank, x.values.iter().copied()))
        }
        "Unsqueeze" if rank == 0 && is_first_axis(&c.list(1, "axes").ok()??) => same(1),
        "Squeeze"
            if rank == 1
                && len == 1
                && c.list(1, "axes").ok()?.is_none_or(|it| is_first_axis(&it)) =>
        {
            same(0)
        }
        "Reshape" => match *input(1)?.values {
            [] if len == 1 => same(0),
            [length] if length == -1 || (length == len && len > 0) => same(1),
            _ => None,
        },
        "Concat" if is_first_axis(&[c.int("axis", 1).ok()?]) => {
            let vector = |at| input(at).filter(|it| it.shape().len() == 1);
            let parts = (0..c.inputs.len()).map(vector).collect::<Option<Vec<_>>>()?;
            let values: Vec<i64> =
                parts.iter().flat_map(|part| part.values.iter().copied()).collect();
            (values.len() <= MOST_ON_HOST).then(|| Value::host(element, 1, values))
        }
        "Gather" if rank == 1 && is_first_axis(&[c.int("axis", 0).ok()?]) => {
            let pick = |&at: &i64| {
                x.values.get(usize::try_from(if at < 0 { at + len } else { at }).ok()?).copied()
            };
            let values = input(1)?.values.iter().map(pick).collect::<Option<Vec<_>>>()?;
            Some(Value::host(element, input(1)?.shape().len(), values))
        }
        "Slice" if rank == 1 => {
            let (axes, steps) = (c.list(3, "axes").ok()?, c.list(4, "steps").ok()?);
            if axes.is_some_and(|axes| !is_first_axis(&axes)) || steps.is_some_and(|it| it != [1]) {
                return None;
            }
            let bound = |at, name| match c.list(at, name).ok()??[..] {
                [at] => Some((if at < 0 { at + len } else { at }).clamp(0, len) as usize),
                _ => None,
            };
            let (start, end) = (bound(1, "starts")?, bound(2, "ends")?);
            Some(Value::host(element, 1, x.values[start..end.max(start)].iter().copied()))
        }
        "ConstantOfShape" => match (&*x.values, &*input(1)?.values) {
            (&[count], &[value]) if (0..=MOST_ON_HOST as i64).contains(&count) => {
                Some(Value::host(c.optional(1)?.element, 1, (0..count).map(|_| value)))
            }
            _ => None,
        },
        "ReduceProd" if rank == 1 && c.int("noop_with_empty_axes", 0).ok()? == 0 => {
            c.list(1, "axes").ok()?.is_none_or(|axes| is_first_axis(&axes)).then_some(())?;
            let product = x.values.iter().fold(1, |product: i64, &it| product.wrapping_mul(it));
            Some(Value::host(element, usize::from(c.int("keepdims", 1).ok()? != 0), [product]))
        }
        _ => None,
    }
}

/// `f` of each position's inputs, which are broadcast together.
fn each(c: &Call<'_>, element: ElementType, f: impl Fn(&[i64]) -> Option<i64>) -> Option<Value> {
    let inputs: Vec<&Integers> =
        c.inputs.iter().map(|it| it.as_ref()?.on_host()).collect::<Option<_>>()?;
    let rank = inputs.iter().map(|input| input.shape().len()).max()?;
    let mut lengths = inputs.iter().map(|input| input.values.len()).filter(|&len| len != 1);
    let len = lengths.next().unwrap_or(1);
    lengths.all(|other| other == len).then_some(())?;
    let at = |position: usize| {
        f(&inputs.iter().map(|it| it.values[position % it.values.len()]).collect::<Vec<_>>())
    };
    Some(Value::host(element, rank, (0..len).map(at).collect::<Option<Vec<_>>>()?))
}
