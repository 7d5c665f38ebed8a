//! Cross entropy and its gradient.

use registry_core::{DType, Faults};

use super::norm::shifted_and_sum;
use super::{Attribute, Call, Op};
use crate::Result;
use crate::program::{Number, Term, Val};

const ATTRIBUTES: &[Attribute] =
    &[Attribute::new("reduction", "mean"), Attribute::new("ignore_index", "-100")];

pub(super) const OPS: &[Op] = &[
    Op {
        name: "cross_entropy",
        summary: "The loss of `logits [.., classes]` for integer `targets [..]`. `reduction` is `mean`, `sum` \
                  or `none`. Targets equal to `ignore_index` don't count; any other out of range is an \
                  error at the next read.",
        inputs: &["logits", "targets"],
        attributes: ATTRIBUTES,
        sample: "8x64 i32:8",
        build: forward,
        ..Op::BASE
    },
    Op {
        name: "cross_entropy_backward",
        summary: "The gradient of `cross_entropy` for the logits, times `grad`, which has the loss's shape.",
        inputs: &["logits", "targets", "grad?"],
        attributes: ATTRIBUTES,
        sample: "8x64 i32:8",
        build: backward,
        ..Op::BASE
    },
];

/// What both ops work out. Terms are over the logits' shape, or that with a class axis of 1.
struct Rows<'c> {
    shape: Vec<usize>,
    reduction: &'static str,
    /// The logits less each row's greatest.
    shifted: Term<'c>,
    exp_sum: Term<'c>,
    is_target: Term<'c>,
    /// Whether a row counts. Evaluating it checks the target's range.
    counts: Term<'c>,
}

impl<'c> Rows<'c> {
    fn new(call: &'c Call<'c>) -> Result<Self> {
        let ([logits], targets) = (call.data()?, call.indices("targets", &call.inputs[1])?);
        call.expect_rank("logits", logits, 1)?;
        let class_axis = logits.rank() - 1;
        call.expect_shape("targets", targets, &logits.shape()[..class_axis])?;
        let (shifted, exp_sum) = shifted_and_sum(call, logits, class_axis)?;

        let (target, ignored) =
            (call.raw(&targets.insert_axis(class_axis)), call.int("ignore_index")?);
        let representable = match target.dtype {
            DType::I32 => i32::try_from(ignored).is_ok(),
            DType::U32 => u32::try_from(ignored).is_ok(),
            _ => true,
        };
        let counts = if representable {
            target.ne(target.scalar(Number::Int(ignored)))
        } else {
            target.eq(target)
        };
        let in_range = target.ge(0.0) & target.lt(target.scalar(logits.shape()[class_axis]));
        Ok(Self {
            shape: exp_sum.shape().to_vec(),
            reduction: call.choice("reduction", &["mean", "sum", "none"])?,
            shifted,
            exp_sum: call.load(&exp_sum),
            is_target: call.index(target.dtype, class_axis).eq(target),
            counts: counts.require(in_range | !counts, Faults::INDEX_OUT_OF_RANGE),
        })
    }

    fn total(&self, call: &'c Call<'c>, term: Term<'c>) -> Result<Term<'c>> {
        let axes: Vec<usize> = (0..self.shape.len()).collect();
        Ok(call.load(&call.sum(&self.shape, &axes, term)?.without_axes(&axes)))
    }

    /// `term` divided by the number of rows that count, if the reduction is a mean.
    fn averaged(&self, call: &'c Call<'c>, term: Term<'c>) -> Result<Term<'c>> {
        match self.reduction {
            "mean" => Ok(term / self.total(call, self.counts.cast(DType::U32))?.cast(term.dtype)),
            _ => Ok(term),
        }
    }
}

fn forward(call: &Call<'_>) -> Result<Vec<Val>> {
    let (rows, logits) = (Rows::new(call)?, &call.inputs[0]);
    let class_axis = logits.rank() - 1;
    let picked =
        call.sum(logits.shape(), &[class_axis], rows.is_target.select(rows.shifted, 0.0))?;
    let loss = rows.counts.select(rows.exp_sum.log() - call.load(&picked), 0.0);
    Ok(vec![match rows.reduction {
        "none" => call.store(logits.dtype, &rows.shape, loss)?.without_axes(&[class_axis]),
        _ => call.store(logits.dtype, &[], rows.averaged(call, rows.total(call, loss)?)?)?,
    }])
}

fn backward(call: &Call<'_>) -> Result<Vec<Val>> {
    let (rows, logits) = (Rows::new(call)?, &call.inputs[0]);
    let probability = rows.shifted.exp() / rows.exp_sum;
    let mut gradient = rows.averaged(call, probability - rows.is_target.cast(probability.dtype))?;
    if let Some(grad) = call.inputs.get(2) {
        call.shared_dtype([logits, grad])?;
        call.expect_shape(
            "grad",
            grad,
            if rows.reduction == "none" { call.inputs[1].shape() } else { &[] },
        )?;
        gradient = gradient * call.load(&grad.insert_axis(grad.rank()));
    }
    Ok(vec![call.store(logits.dtype, logits.shape(), rows.counts.select(gradient, 0.0))?])
}
