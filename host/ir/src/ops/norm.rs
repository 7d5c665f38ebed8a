//! Ops that normalise rows: softmax and the norms.

use registry_core::{Attr, DType, Reducer};

use super::{Attribute, Call, Form, Op, Signature};
use crate::program::{Builder, Offer, Term, Val};
use crate::{Result, Type};

const AXIS: &[Attribute] = &[Attribute::new("axis", "-1")];
const EPS: &[Attribute] = &[Attribute::new("eps", "1e-5")];

pub(super) const OPS: &[Op] = &[
    Op {
        name: "softmax",
        summary: "`exp(x)` divided by its sum along `axis`, without overflow.",
        attributes: AXIS,
        shape: softmax_shape,
        decompose: |call| softmax(call, |shifted, sum| shifted.exp() / sum),
        ..Op::BASE
    },
    Op {
        name: "log_softmax",
        summary: "The logarithm of `softmax`.",
        attributes: AXIS,
        shape: softmax_shape,
        decompose: |call| softmax(call, |shifted, sum| shifted - sum.log()),
        ..Op::BASE
    },
    Op {
        name: "layer_norm",
        summary: "`(x - mean) / sqrt(variance + eps) * weight + bias`, over the trailing axes that `weight` has.",
        inputs: &["x", "weight", "bias"],
        attributes: EPS,
        shape: norm_shape,
        form: Form::Normal(norm_form),
        sample: "8x64 64 64",
        decompose: layer_norm,
        ..Op::BASE
    },
    Op {
        name: "rms_norm",
        summary: "`x / sqrt(mean(x * x) + eps) * weight`, over the trailing axes that `weight` has.",
        inputs: &["x", "weight"],
        attributes: EPS,
        shape: norm_shape,
        form: Form::Normal(norm_form),
        sample: "8x64 64",
        decompose: rms_norm,
        ..Op::BASE
    },
];

pub(super) const BACKWARD: &[Op] = &[
    Op {
        name: "softmax_backward",
        summary: "The gradient for the input of a `softmax` whose output was `y`.",
        inputs: &["grad", "y"],
        attributes: AXIS,
        sample: "8x64 8x64",
        shape: softmax_shape,
        decompose: softmax_backward,
        ..Op::BASE
    },
    Op {
        name: "rms_norm_backward",
        summary: "Two outputs: the gradients of `rms_norm` for `x` and for `weight`.",
        inputs: &["grad", "x", "weight"],
        attributes: EPS,
        sample: "8x64 8x64 64",
        shape: |signature| {
            let [grad, x, weight] = signature.data()?;
            signature.expect_shape("grad", grad, &x.shape)?;
            check_rows(signature, x, weight).map(|()| vec![x.clone(), weight.clone()])
        },
        decompose: rms_norm_backward,
        ..Op::BASE
    },
];

/// `x` less its greatest along `axis`, and the sum of the exponentials of that.
pub(super) fn shifted_and_sum<'b>(
    b: &'b Builder<'_>,
    x: &Val,
    axis: usize,
) -> Result<(Term<'b>, Val)> {
    let shifted = b.load(x) - b.load(&b.greatest(x.shape(), &[axis], b.load(x))?);
    Ok((shifted, b.sum(x.shape(), &[axis], shifted.exp())?))
}

/// The shape rule of softmax and its gradient, whose inputs are all alike.
fn softmax_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let (first, last) = (signature.inputs[0], signature.inputs[signature.inputs.len() - 1]);
    signature.shared_dtype(signature.inputs)?;
    signature.expect_shape("grad", first, &last.shape)?;
    signature.axis(last.rank()).map(|_| vec![last.clone()])
}

fn softmax(
    call: &Call<'_>,
    finish: for<'t> fn(Term<'t>, Term<'t>) -> Term<'t>,
) -> Result<Vec<Val>> {
    let [x] = call.first();
    let (shifted, sum) = shifted_and_sum(call, x, call.signature.axis(x.rank())?)?;
    call.finish(finish(shifted, call.load(&sum)))
}

fn softmax_backward(call: &Call<'_>) -> Result<Vec<Val>> {
    let [grad, y] = call.first().map(|input| call.load(input));
    let inner = call.sum(call.shape(), &[call.signature.axis(call.shape().len())?], grad * y)?;
    call.finish(y * (grad - call.load(&inner)))
}

fn check_rows(signature: &Signature<'_>, x: &Type, weight: &Type) -> Result<()> {
    if weight.rank() == 0 || !x.shape.ends_with(&weight.shape) {
        let (x, weight) = (&x.shape, &weight.shape);
        let problem = format!("weight {weight:?} must have the last axes of x {x:?}");
        return Err(signature.shape_error(problem));
    }
    signature.float_where("eps", "0 or more", |eps| eps >= 0.0).map(drop)
}

fn norm_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let (x, weight) = (signature.inputs[0], signature.inputs[1]);
    signature.shared_dtype(signature.inputs)?;
    check_rows(signature, x, weight)?;
    if let Some(bias) = signature.inputs.get(2) {
        signature.expect_shape("bias", bias, &weight.shape)?;
    }
    Ok(vec![x.clone()])
}

fn norm_form(call: &Call<'_>) -> Result<Offer> {
    let attrs = vec![("eps", Attr::Float(call.signature.float("eps")?))];
    Ok(Offer { inputs: call.inputs.to_vec(), attrs, outputs: call.outputs.to_vec() })
}

/// The rows that a norm works on.
///
/// A row of very large or very small values is first multiplied by a power of two, which is exact,
/// so that its squares neither overflow nor vanish.
struct Rows<'c> {
    call: &'c Call<'c>,
    x: &'c Val,
    axes: Vec<usize>,
    len: usize,
    eps: f64,
}

impl<'c> Rows<'c> {
    fn new(call: &'c Call<'c>, x: &'c Val, weight: &Val) -> Result<Self> {
        let axes = (x.rank() - weight.rank()..x.rank()).collect();
        Ok(Self { call, x, axes, len: weight.len(), eps: call.signature.float("eps")? })
    }

    /// `finish` of each row's total of `term`, worked out once for the row.
    fn total(
        &self,
        reducer: Reducer,
        term: Term<'c>,
        finish: impl FnOnce(Term<'c>) -> Term<'c>,
    ) -> Result<Term<'c>> {
        let call = self.call;
        let total = call.reduce(reducer, term.dtype, self.x.shape(), &self.axes, term)?;
        Ok(call.load(&call.store(total.dtype, total.shape(), finish(call.load(&total)))?))
    }

    fn mean(&self, term: Term<'c>, finish: impl FnOnce(Term<'c>) -> Term<'c>) -> Result<Term<'c>> {
        self.total(Reducer::Sum, term, |sum| finish(sum / sum.scalar(self.len)))
    }

    /// The power of two for a row whose greatest magnitude is `peak`.
    fn factor(&self, peak: Term<'c>) -> Term<'c> {
        let powers = if peak.dtype == DType::F64 { [480, -400, 560] } else { [48, -32, 80] };
        let [large, small, step] = powers.map(|power| 2f64.powi(power));
        let peak = peak.max(peak.scalar(self.eps.sqrt()));
        peak.gt(large).select(peak.like(1.0 / step), peak.lt(small).select(peak.like(step), 1.0))
    }

    /// One over each row's root mean square of `term`, which has been multiplied by `factor`.
    fn scale(&self, term: Term<'c>, factor: Term<'c>) -> Result<Term<'c>> {
        let mut eps = (factor * factor.scalar(self.eps.sqrt())).square();
        if self.eps > 0.0 {
            // Where `factor` takes it to 0, a constant row would give 0 / 0.
            let is_f64 = factor.dtype == DType::F64;
            eps = eps.max(if is_f64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() });
        }
        self.mean(term.square(), |mean| 1.0 / (mean + eps).sqrt())
    }

    /// The two numbers for each row whose product is one over its root mean square.
    fn factor_and_scale(&self) -> Result<[Term<'c>; 2]> {
        let x = self.call.load(self.x);
        let factor = self.total(Reducer::Max, x.abs(), |peak| self.factor(peak))?;
        Ok([factor, self.scale(x * factor, factor)?])
    }
}

fn layer_norm(call: &Call<'_>) -> Result<Vec<Val>> {
    let [x, weight, bias] = call.first();
    let (rows, x) = (Rows::new(call, x, weight)?, call.load(x));
    let high = call.load(&call.greatest(call.shape(), &rows.axes, x)?);
    let low = call.load(&call.reduce(Reducer::Min, x.dtype, call.shape(), &rows.axes, x)?);
    let mut per_row = call.shape().to_vec();
    rows.axes.iter().for_each(|&axis| per_row[axis] = 1);
    let factor = call.load(&call.store(x.dtype, &per_row, rows.factor(high.max(-low)))?);
    // The mean is held between the extremes, so that a constant row is centred exactly. A second
    // pass then takes out what rounding left of it.
    let rough =
        x * factor - rows.mean(x * factor, |mean| mean.min(high * factor).max(low * factor))?;
    let centred = rough - rows.mean(rough, |mean| mean)?;
    call.finish(centred * rows.scale(centred, factor)? * call.load(weight) + call.load(bias))
}

fn rms_norm(call: &Call<'_>) -> Result<Vec<Val>> {
    let [x, weight] = call.first();
    let [factor, scale] = Rows::new(call, x, weight)?.factor_and_scale()?;
    call.finish(call.load(x) * factor * scale * call.load(weight))
}

fn rms_norm_backward(call: &Call<'_>) -> Result<Vec<Val>> {
    let [grad, x, weight] = call.first();
    let rows = Rows::new(call, x, weight)?;
    let [factor, scale] = rows.factor_and_scale()?;
    let (normal, weighted) = (call.load(x) * factor * scale, call.load(grad) * call.load(weight));
    let projection = rows.mean(weighted * normal, |mean| mean)?;
    let for_x =
        call.store(x.dtype, x.shape(), (weighted - normal * projection) * scale * factor)?;

    let leading: Vec<usize> = (0..x.rank() - weight.rank()).collect();
    let for_weight =
        call.reduce(Reducer::Sum, x.dtype, x.shape(), &leading, call.load(grad) * normal)?;
    Ok(vec![for_x, for_weight.without_axes(&leading)])
}
