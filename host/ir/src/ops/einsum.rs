//! Einstein summation, as a chain of matrix products.

use rustc_hash::FxHashMap;

use super::matmul::product;
use super::{Attribute, Call, Form, Op, Signature, Types};
use crate::layout::{Layout, Shape, Strides};
use crate::program::Val;
use crate::{Result, Type};

pub(super) const OPS: &[Op] = &[Op {
    name: "einsum",
    summary: "NumPy's Einstein summation by an `equation` such as `bij,bjk->bik`, with `...` and diagonals, \
              over up to 64 inputs. Pairs are contracted by `matmul`, the smallest result first.",
    inputs: &["inputs..."],
    attributes: &[Attribute::bare("equation")],
    types: Types::Numbers,
    sample: "64x64 64x64 equation=ij,jk->ik",
    shape: |signature| {
        let (dtype, equation) =
            (signature.shared_dtype(signature.inputs)?, Equation::new(signature)?);
        Ok(vec![Type { dtype, shape: equation.shape(&equation.output) }])
    },
    form: Form::Never,
    decompose: einsum,
    ..Op::BASE
}];

const MOST_INPUTS: usize = 64;

/// The name of an axis. Those that `...` stands for sort first, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Label {
    /// An axis of `...`, counted from -1 at its end.
    Dots(isize),
    Letter(char),
}

struct Equation {
    inputs: Vec<Vec<Label>>,
    output: Vec<Label>,
    extents: FxHashMap<Label, usize>,
}

/// The labels in one term. `dots` says how many axes `...` stands for, given the number of letters.
fn labels(term: &str, dots: impl FnOnce(usize) -> usize) -> Result<Vec<Label>, String> {
    let (front, back) = term.split_once("...").unwrap_or((term, ""));
    if let Some(other) = front.chars().chain(back.chars()).find(|it| !it.is_ascii_alphabetic()) {
        return Err(format!("`{term}` has `{other}`, but may have only letters and one `...`"));
    }
    let count = if term.contains("...") { dots(front.len() + back.len()) as isize } else { 0 };
    let [front, back] = [front, back].map(|letters| letters.chars().map(Label::Letter));
    Ok(front.chain((-count..0).map(Label::Dots)).chain(back).collect())
}

impl Equation {
    fn new(signature: &Signature<'_>) -> Result<Self> {
        let text = signature.text("equation")?.replace(' ', "");
        let refuse = |problem: String| signature.argument_error(problem);
        let (left, right) =
            text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
        let (terms, given) = (left.split(',').count(), signature.inputs.len());
        if given > MOST_INPUTS {
            return Err(refuse(format!("it takes at most {MOST_INPUTS} inputs, not {given}")));
        } else if terms != given {
            return Err(refuse(format!("`{left}` is for {terms} inputs, not {given}")));
        }
        let (mut inputs, mut extents) = (Vec::new(), FxHashMap::default());
        for (term, input) in left.split(',').zip(signature.inputs) {
            let shape = &input.shape;
            let labels =
                labels(term, |letters| shape.len().saturating_sub(letters)).map_err(refuse)?;
            if labels.len() != shape.len() {
                return Err(
                    signature.shape_error(format!("`{term}` doesn't name the axes of {shape:?}"))
                );
            }
            for (&label, &extent) in labels.iter().zip(shape) {
                let known = extents.entry(label).or_insert(extent);
                let is_square =
                    labels.iter().zip(shape).all(|(&other, &its)| other != label || its == extent);
                if !is_square || (*known != extent && *known != 1 && extent != 1) {
                    return Err(signature.shape_error(format!(
                        "in `{text}`, an axis of `{term}` {shape:?} differs in length from another of its name"
                    )));
                }
                *known = if *known == 1 { extent } else { *known };
            }
            inputs.push(labels);
        }

        let mut all: Vec<Label> = inputs.concat();
        all.sort_unstable();
        let dots = extents.keys().filter(|label| matches!(label, Label::Dots(_))).count();
        let output = match right {
            Some(term) => labels(term, |_| dots).map_err(refuse)?,
            None => {
                let kept =
                    |alike: &&[Label]| alike.len() == 1 || matches!(alike[0], Label::Dots(_));
                all.chunk_by(Label::eq).filter(kept).map(|alike| alike[0]).collect()
            }
        };
        let is_sound = |(at, label)| extents.contains_key(label) && !output[..at].contains(label);
        if !output.iter().enumerate().all(is_sound) {
            return Err(refuse(format!(
                "the result of `{text}` repeats a letter, or has one that no input has"
            )));
        }
        Ok(Self { inputs, output, extents })
    }

    fn shape(&self, labels: &[Label]) -> Shape {
        labels.iter().map(|label| self.extents[label]).collect()
    }

    fn count(&self, labels: &[Label]) -> usize {
        labels.iter().fold(1, |count, label| count.saturating_mul(self.extents[label]))
    }

    /// The labels of the `chosen` factors that the result or another factor has too.
    fn needed(&self, factors: &[Factor], chosen: &[usize]) -> Vec<Label> {
        let mut labels: Vec<Label> =
            chosen.iter().flat_map(|&at| factors[at].labels.clone()).collect();
        labels.sort_unstable();
        labels.dedup();
        let others = factors.iter().enumerate().filter(|(at, _)| !chosen.contains(at));
        labels.retain(|label| {
            self.output.contains(label)
                || others.clone().any(|(_, other)| other.labels.contains(label))
        });
        labels
    }
}

/// A tensor with a distinct label on each axis, and no axis of length 1.
struct Factor {
    val: Val,
    labels: Vec<Label>,
}

impl Factor {
    /// A view of `val`, along the diagonal of the axes that share a label.
    fn new(val: &Val, given: &[Label]) -> Self {
        let (mut labels, mut shape, mut strides) = (Vec::new(), Shape::new(), Strides::new());
        for (axis, label) in given.iter().enumerate().filter(|(axis, _)| val.shape()[*axis] != 1) {
            if let Some(known) = labels.iter().position(|known| known == label) {
                strides[known] += val.layout.strides[axis];
            } else {
                labels.push(*label);
                shape.push(val.shape()[axis]);
                strides.push(val.layout.strides[axis]);
            }
        }
        Self { val: val.with(Layout { shape, strides, offset: val.layout.offset }), labels }
    }

    /// Its axes in the order of `labels`.
    fn arranged(&self, labels: &[Label]) -> Val {
        let axis = |label| self.labels.iter().position(|known| known == label);
        self.val.permute(&labels.iter().filter_map(axis).collect::<Vec<_>>())
    }

    /// Its own labels for which `keep` holds.
    fn those(&self, keep: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(keep).collect()
    }
}

fn einsum(call: &Call<'_>) -> Result<Vec<Val>> {
    let (equation, dtype) = (Equation::new(call.signature)?, call.outputs[0].dtype);
    if call.inputs.iter().any(Val::is_empty) {
        return Ok(vec![call.zeros(dtype, call.shape())?]);
    }
    let inputs = call.inputs.iter().zip(&equation.inputs);
    let mut factors: Vec<Factor> = inputs.map(|(val, labels)| Factor::new(val, labels)).collect();
    for at in 0..factors.len() {
        let (needed, factor) = (equation.needed(&factors, &[at]), &factors[at]);
        let summed: Vec<usize> = (0..factor.labels.len())
            .filter(|&axis| !needed.contains(&factor.labels[axis]))
            .collect();
        if !summed.is_empty() {
            let val = call
                .sum(factor.val.shape(), &summed, call.load(&factor.val))?
                .without_axes(&summed);
            factors[at] = Factor { val, labels: factor.those(|label| needed.contains(label)) };
        }
    }
    // Only a lone product stays in a half type, since it is rounded just once.
    if factors.len() > 2 || factors.iter().any(|factor| factor.val.dtype != dtype) {
        for factor in &mut factors {
            factor.val = call.cast(&factor.val, dtype.widened())?;
        }
    }
    loop {
        let pairs =
            (0..factors.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
        let pairs = pairs.map(|pair| (equation.needed(&factors, &pair), pair));
        let Some((needed, [first, second])) =
            pairs.min_by_key(|(needed, _)| equation.count(needed))
        else {
            break;
        };
        let second = factors.remove(second);
        factors[first] = contract(call, &equation, &factors[first], &second, &needed)?;
    }
    let result = call.packed(&call.cast(&factors[0].arranged(&equation.output), dtype)?)?;
    Ok(vec![call.reshape(&result, call.shape())?])
}

/// The product of two factors, summed over the labels that aren't `needed`.
fn contract(
    call: &Call<'_>,
    equation: &Equation,
    a: &Factor,
    b: &Factor,
    needed: &[Label],
) -> Result<Factor> {
    let batch = a.those(|label| b.labels.contains(label) && needed.contains(label));
    let inner = a.those(|label| !needed.contains(label));
    let (rows, columns) =
        (a.those(|label| !b.labels.contains(label)), b.those(|label| !a.labels.contains(label)));
    let matrices = |factor: &Factor, rows: &[Label], columns: &[Label]| {
        let shape = [&equation.shape(&batch)[..], &[equation.count(rows), equation.count(columns)]]
            .concat();
        call.reshape(&factor.arranged(&[&batch, rows, columns].concat()), &shape)
    };
    let (left, right) = (matrices(a, &rows, &inner)?, matrices(b, &inner, &columns)?);
    let val = if inner.is_empty() {
        let shape = [&left.shape()[..=batch.len()], &right.shape()[batch.len() + 1..]].concat();
        call.store(left.dtype, &shape, call.load(&left) * call.load(&right))?
    } else {
        product(call, &left, &right, false)?
    };
    let labels = [batch, rows, columns].concat();
    Ok(Factor { val: call.reshape(&val, &equation.shape(&labels))?, labels })
}
