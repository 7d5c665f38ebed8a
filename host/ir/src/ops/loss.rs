//! Cross entropy and its gradient.

use registry_core::{DType, Faults};

use super::norm::shifted_and_sum;
use super::{Attribute, Call, Op, Risk, Signature};
use crate::program::{Term, Val};
use crate::{Number, Result, Type};

const ATTRIBUTES: &[Attribute] =
    &[Attribute::new("reduction", "mean"), Attribute::new("ignore_index", "-100")];

pub(super) const OPS: &[Op] = &[
    Op {
        name: "cross_entropy",
        summary: "The loss of `logits [.., classes]` for integer `targets [..]`. `reduction` is `mean`, `sum` \
                  or `none`. Targets equal to `ignore_index` don't count; any other out of range \
                  fails every read of the result.",
        inputs: &["logits", "targets"],
        attributes: ATTRIBUTES,
        sample: "8x64 i32:8",
        shape: |signature| Ok(vec![loss_type(signature)?]),
        decompose: forward,
        risk,
        ..Op::BASE
    },
    Op {
        name: "cross_entropy_backward",
        summary: "The gradient of `cross_entropy` for the logits, times `grad`, which has the loss's shape.",
        inputs: &["logits", "targets", "grad?"],
        attributes: ATTRIBUTES,
        sample: "8x64 i32:8",
        shape: backward_shape,
        decompose: backward,
        risk,
        ..Op::BASE
    },
];

const REDUCTIONS: &[&str] = &["mean", "sum", "none"];

fn loss_type(signature: &Signature<'_>) -> Result<Type> {
    let ([logits], targets) =
        (signature.data()?, signature.indices("targets", signature.inputs[1])?);
    signature.expect_rank("logits", logits, 1)?;
    signature.expect_shape("targets", targets, &logits.shape[..logits.rank() - 1])?;
    if logits.shape[logits.rank() - 1] == 0 {
        return Err(signature.shape_error(format!("logits {:?} have no classes", logits.shape)));
    }
    signature.int("ignore_index")?;
    let each = signature.choice("reduction", REDUCTIONS)? == "none";
    Ok(Type::new(logits.dtype, if each { &targets.shape } else { &[] }))
}

fn backward_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let (loss, logits) = (loss_type(signature)?, signature.inputs[0]);
    if let Some(grad) = signature.inputs.get(2) {
        signature.shared_dtype(&[logits, grad])?;
        signature.expect_shape("grad", grad, &loss.shape)?;
    }
    Ok(vec![logits.clone()])
}

fn risk(signature: &Signature<'_>) -> Option<Risk> {
    let classes = *signature.inputs[0].shape.last()?;
    Some(Risk::Positions {
        operand: 1,
        allowed: 0..=classes as i64 - 1,
        ignored: signature.int("ignore_index").ok(),
        noun: "class",
        bound: format!("{classes} classes"),
    })
}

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
        let [logits, targets] = call.first();
        let class_axis = logits.rank() - 1;
        let (shifted, exp_sum) = shifted_and_sum(call, logits, class_axis)?;

        let (target, ignored) =
            (call.raw(&targets.insert_axis(class_axis)), call.signature.int("ignore_index")?);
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
            reduction: call.signature.choice("reduction", REDUCTIONS)?,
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
    let rows = Rows::new(call)?;
    let probability = rows.shifted.exp() / rows.exp_sum;
    let mut gradient = rows.averaged(call, probability - rows.is_target.cast(probability.dtype))?;
    if let Some(grad) = call.inputs.get(2) {
        gradient = gradient * call.load(&grad.insert_axis(grad.rank()));
    }
    call.finish(rows.counts.select(gradient, 0.0))
}
