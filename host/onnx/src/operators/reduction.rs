//! Operators that combine elements along axes.

use registry_core::DType;
use registry_runtime::Tensor;

use super::cast::ordered;
use super::tensors::{axes_of, axis_of, count, flipped, padded, part, widened};
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::Result;

const AXES: &str = "axes keepdims noop_with_empty_axes";
const POSITION: &str = "axis keepdims select_last_index";

pub(super) const OPERATORS: &[Operator] = &[
    operator("ReduceSum", AXES, |c| c.give(Axes::of(c)?.reduce("sum", c.tensor(0)?)?)).with_u64(),
    operator("ReduceProd", AXES, |c| c.give(Axes::of(c)?.reduce("prod", c.tensor(0)?)?)).with_u64(),
    operator("ReduceMean", AXES, mean),
    operator("ReduceMax", AXES, |c| extreme(c, "max")).exact(),
    operator("ReduceMin", AXES, |c| extreme(c, "min")).exact(),
    operator("ReduceL1", AXES, |c| c.give(Axes::of(c)?.reduce("sum", c.tensor(0)?.abs()?)?)),
    operator("ReduceSumSquare", AXES, |c| c.give(Axes::of(c)?.reduce("sum", map!("a * a", c.wide(0)?))?)).with_u64(),
    operator("ReduceL2", AXES, |c| c.give(Axes::of(c)?.reduce("sum", map!("a * a", real(c)?))?.sqrt()?)),
    operator("ReduceLogSum", AXES, |c| c.give(Axes::of(c)?.reduce("sum", real(c)?)?.log()?)),
    operator("ReduceLogSumExp", AXES, log_sum_exp),
    operator("ArgMax", POSITION, |c| position(c, "argmax")).exact(),
    operator("ArgMin", POSITION, |c| position(c, "argmin")).exact(),
    operator("CumSum", "exclusive reverse", |c| {
        let (exclusive, reverse) = (c.flag("exclusive", false)?, c.flag("reverse", false)?);
        c.give(op!("cumsum", c.tensor(0)?; axis = c.integer(1)?, exclusive = exclusive, reverse = reverse))
    })
    .with_u64(),
    operator("CumProd", "exclusive reverse", |c| running(c, axis_of(c.integer(1)?, c.shape(0)?.len())?, "a * b", 1.0)).with_u64(),
    operator("LogCumSumExp", "axis", |c| {
        let formula = "where(a == b, a + log(2), max(a, b) + log1p(exp(-abs(a - b))))";
        running(c, c.axis(0)?, formula, f64::NEG_INFINITY)
    }),
];

struct Axes {
    axes: Vec<usize>,
    keepdims: bool,
}

impl Axes {
    fn of(c: &Call<'_>) -> Result<Self> {
        let (rank, listed) = (c.shape(0)?.len(), c.list(1, "axes")?.unwrap_or_default());
        let axes = match listed.is_empty() && !c.flag("noop_with_empty_axes", false)? {
            true => (0..rank).collect(),
            false => axes_of(&listed, rank)?,
        };
        Ok(Self { axes, keepdims: c.flag("keepdims", true)? })
    }

    fn reduce(&self, op: &str, x: Tensor) -> Result<Tensor> {
        Ok(if self.axes.is_empty() {
            x
        } else {
            op!(op, x; axes = &self.axes[..], keepdims = self.keepdims)
        })
    }

    /// How many elements of `x` go into each result.
    fn count(&self, x: &Tensor) -> usize {
        count(&self.axes.iter().map(|&axis| x.shape()[axis]).collect::<Vec<_>>())
    }
}

/// The first input as floats.
fn real(c: &Call<'_>) -> Result<Tensor> {
    Ok(if c.element(0)?.is_float() { c.wide(0)? } else { c.tensor(0)?.cast(DType::F64)? })
}

fn mean(c: &Call<'_>) -> Outputs {
    let (axes, x) = (Axes::of(c)?, c.tensor(0)?);
    c.give(match x.dtype().is_float() {
        true => axes.reduce("mean", x)?,
        false => op!("div", axes.reduce("sum", x.clone())?, axes.count(&x)),
    })
}

/// The greatest of no elements is the least value of their type, and the least is the greatest.
fn extreme(c: &Call<'_>, op: &str) -> Outputs {
    let (axes, element, x) = (Axes::of(c)?, c.element(0)?, c.tensor(0)?);
    if axes.count(&x) > 0 {
        return c.give(ordered(element, axes.reduce(op, ordered(element, x)?)?)?);
    }
    let (least, most) = element.range().unwrap_or((i64::MIN, i64::MAX));
    let zeros = axes.reduce("sum", x)?;
    c.give(match element.is_float() {
        true => op!("add", zeros, if op == "max" { f64::NEG_INFINITY } else { f64::INFINITY }),
        false => ordered(element, op!("add", zeros, if op == "max" { least } else { most }))?,
    })
}

/// The greatest along `axes`, and the logarithm of the sum of `exp(x - greatest)`. Both keep the axes.
///
/// The greatest element's term, which is 1, is left to `log1p`, so that tiny terms are not lost.
fn log_sum_exp_parts(x: &Tensor, axes: Vec<usize>) -> Result<[Tensor; 2]> {
    let axes = Axes { axes, keepdims: true };
    let greatest = axes.reduce("max", x.clone())?;
    let smaller = axes.reduce("sum", map!("where(a == b, 0, exp(a - b))", x, greatest))?;
    let ties = axes.reduce("sum", map!("where(a == b, 1, 0)", x, greatest))?;
    Ok([greatest, map!("log1p(a + (b - 1))", smaller, ties)])
}

pub(super) fn log_softmax(x: Tensor, axis: usize) -> Result<Tensor> {
    if x.is_empty() {
        return Ok(x);
    }
    let x = widened(x)?;
    let [greatest, rest] = log_sum_exp_parts(&x, vec![axis])?;
    Ok(map!("a - b - c", x, greatest, rest))
}

fn log_sum_exp(c: &Call<'_>) -> Outputs {
    let (axes, x) = (Axes::of(c)?, real(c)?);
    if x.is_empty() {
        return c.give(axes.reduce("sum", x)?.log()?);
    }
    let [greatest, rest] = log_sum_exp_parts(&x, axes.axes.clone())?;
    // Each of the axes has one element now, and this drops them unless they are to be kept.
    c.give(axes.reduce("max", greatest.add(&rest)?)?)
}

fn position(c: &Call<'_>, op: &str) -> Outputs {
    let (x, axis, keepdims) =
        (ordered(c.element(0)?, c.tensor(0)?)?, c.axis(0)?, c.flag("keepdims", true)?);
    let found = match c.flag("select_last_index", false)? {
        true => op!(
            "sub",
            x.shape()[axis] as i64 - 1,
            op!(op, flipped(&x, axis)?; axis = axis, keepdims = keepdims)
        ),
        false => op!(op, x; axis = axis, keepdims = keepdims),
    };
    c.give_as(ElementType::I64, found)
}

/// A prefix scan by an associative formula, in passes that each double the span (Hillis and Steele's).
fn running(c: &Call<'_>, axis: usize, formula: &str, identity: f64) -> Outputs {
    let turned = |x: Tensor| if c.flag("reverse", false)? { flipped(&x, axis) } else { Ok(x) };
    let (mut x, len) = (turned(c.wide(0)?)?, c.shape(0)?[axis]);
    let delayed =
        |x: &Tensor, by: usize| padded(&part(x, axis, 0, len - by)?, axis, [by, 0], identity);
    if c.flag("exclusive", false)? && len > 0 {
        x = delayed(&x, 1)?;
    }
    for span in (0..usize::BITS).map(|pass| 1 << pass).take_while(|&span| span < len) {
        x = map!(formula, x, delayed(&x, span)?);
    }
    c.give(turned(x)?)
}
