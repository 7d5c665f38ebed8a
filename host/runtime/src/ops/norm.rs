//! Ops that normalise rows: softmax and the norms.

use registry_core::Attr;

use super::{Attribute, Call, Offer, Op};
use crate::Result;
use crate::program::{Builder, Term, Val};

const AXIS: &[Attribute] = &[Attribute::new("axis", "-1")];
const EPS: &[Attribute] = &[Attribute::new("eps", "1e-5")];

pub(super) const OPS: &[Op] = &[
    Op {
        name: "softmax",
        summary: "`exp(x)` divided by its sum along `axis`, without overflow.",
        attributes: AXIS,
        build: |call| softmax(call, |shifted, sum| shifted.exp() / sum),
        ..Op::BASE
    },
    Op {
        name: "log_softmax",
        summary: "The logarithm of `softmax`.",
        attributes: AXIS,
        build: |call| softmax(call, |shifted, sum| shifted - sum.log()),
        ..Op::BASE
    },
    Op {
        name: "layer_norm",
        summary: "`(x - mean) / sqrt(variance + eps) * weight + bias`, over the trailing axes that `weight` has.",
        inputs: &["x", "weight", "bias"],
        attributes: EPS,
        offer: Offer::Itself,
        sample: "8x64 64 64",
        build: layer_norm,
        ..Op::BASE
    },
    Op {
        name: "rms_norm",
        summary: "`x / sqrt(mean(x * x) + eps) * weight`, over the trailing axes that `weight` has.",
        inputs: &["x", "weight"],
        attributes: EPS,
        offer: Offer::Itself,
        sample: "8x64 64",
        build: rms_norm,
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
        build: softmax_backward,
        ..Op::BASE
    },
    Op {
        name: "rms_norm_backward",
        summary: "Two outputs: the gradients of `rms_norm` for `x` and for `weight`.",
        inputs: &["grad", "x", "weight"],
        attributes: EPS,
        sample: "8x64 8x64 64",
        build: rms_norm_backward,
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

fn softmax(
    call: &Call<'_>,
    finish: for<'t> fn(Term<'t>, Term<'t>) -> Term<'t>,
) -> Result<Vec<Val>> {
    let [x] = call.data()?;
    let axis = call.axis(x.rank())?;
    if x.is_empty() {
        return Ok(vec![x.clone()]);
    }
    let (shifted, sum) = shifted_and_sum(call, x, axis)?;
    Ok(vec![call.store(x.dtype, x.shape(), finish(shifted, call.load(&sum)))?])
}

fn softmax_backward(call: &Call<'_>) -> Result<Vec<Val>> {
    let [grad, y] = call.data()?;
    call.expect_shape("grad", grad, y.shape())?;
    let inner = call.sum(y.shape(), &[call.axis(y.rank())?], call.load(grad) * call.load(y))?;
    Ok(vec![call.store(
        y.dtype,
        y.shape(),
        call.load(y) * (call.load(grad) - call.load(&inner)),
    )?])
}

/// The rows that a norm works on.
struct Rows<'c> {
    call: &'c Call<'c>,
    x: &'c Val,
    axes: Vec<usize>,
    len: usize,
    eps: f64,
}

impl<'c> Rows<'c> {
    fn new(call: &'c Call<'c>, x: &'c Val, weight: &Val) -> Result<Self> {
        if weight.rank() == 0 || !x.shape().ends_with(weight.shape()) {
            let (x, weight) = (x.shape(), weight.shape());
            return Err(
                call.shape_error(format!("weight {weight:?} must have the last axes of x {x:?}"))
            );
        }
        let eps = call.float_where("eps", "0 or more", |eps| eps >= 0.0)?;
        Ok(Self {
            call,
            x,
            axes: (x.rank() - weight.rank()..x.rank()).collect(),
            len: weight.len(),
            eps,
        })
    }

    fn offer(&self, name: &str) -> Result<Option<Val>> {
        let attrs = vec![("eps", Attr::Float(self.eps))];
        self.call.offer_one(name, self.call.inputs, attrs, self.x.dtype, self.x.shape())
    }

    /// `finish` of each row's mean of `term`, worked out once for the row.
    fn mean(&self, term: Term<'c>, finish: impl FnOnce(Term<'c>) -> Term<'c>) -> Result<Term<'c>> {
        let sum = self.call.sum(self.x.shape(), &self.axes, term)?;
        let mean = self.call.load(&sum) / term.scalar(self.len);
        Ok(self.call.load(&self.call.store(sum.dtype, sum.shape(), finish(mean))?))
    }

    /// One over each row's root mean square of `term`.
    fn scale(&self, term: Term<'c>) -> Result<Term<'c>> {
        self.mean(term.square(), |mean| 1.0 / (mean + mean.scalar(self.eps)).sqrt())
    }
}

fn layer_norm(call: &Call<'_>) -> Result<Vec<Val>> {
    let [x, weight, bias] = call.data()?;
    let rows = Rows::new(call, x, weight)?;
    call.expect_shape("bias", bias, weight.shape())?;
    if let Some(native) = rows.offer("layer_norm")? {
        return Ok(vec![native]);
    }
    let centred = call.load(x) - rows.mean(call.load(x), |mean| mean)?;
    let normal = centred * rows.scale(centred)?;
    Ok(vec![call.store(x.dtype, x.shape(), normal * call.load(weight) + call.load(bias))?])
}

fn rms_norm(call: &Call<'_>) -> Result<Vec<Val>> {
    let [x, weight] = call.data()?;
    let rows = Rows::new(call, x, weight)?;
    if let Some(native) = rows.offer("rms_norm")? {
        return Ok(vec![native]);
    }
    let normal = call.load(x) * rows.scale(call.load(x))?;
    Ok(vec![call.store(x.dtype, x.shape(), normal * call.load(weight))?])
}

fn rms_norm_backward(call: &Call<'_>) -> Result<Vec<Val>> {
    let [grad, x, weight] = call.data()?;
    call.expect_shape("grad", grad, x.shape())?;
    let rows = Rows::new(call, x, weight)?;
    let scale = rows.scale(call.load(x))?;
    let (normal, weighted) = (call.load(x) * scale, call.load(grad) * call.load(weight));
    let projection = rows.mean(weighted * normal, |mean| mean)?;
    let for_x = call.store(x.dtype, x.shape(), scale * (weighted - normal * projection))?;

    let leading: Vec<usize> = (0..x.rank() - weight.rank()).collect();
    let sum = registry_core::Reducer::Sum;
    let for_weight = call.reduce(sum, x.dtype, x.shape(), &leading, call.load(grad) * normal)?;
    Ok(vec![for_x, for_weight.without_axes(&leading)])
}
