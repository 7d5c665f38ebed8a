//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use registry_core::DType;

use super::{Attribute, Call, Offer, Op, Types};
use crate::Result;
use crate::program::{Term, Val};

const BASE: Op = Op { offer: Offer::Broadcast, ..Op::BASE };

pub(super) const OPS: &[Op] = &[
    Op {
        name: "relu",
        summary: "`max(x, 0)`. NaN stays NaN.",
        types: Types::Numbers,
        build: |call| call.elementwise(|[x]| x.max(0.0)),
        ..BASE
    },
    Op {
        name: "leaky_relu",
        summary: "`x` where it is positive, else `alpha * x`.",
        attributes: &[Attribute::new("alpha", "0.01")],
        build: |call| {
            let alpha = call.number("alpha")?;
            call.elementwise(|[x]| leaky_relu(x, x.scalar(alpha)))
        },
        ..BASE
    },
    Op {
        name: "elu",
        summary: "`x` where it is positive, else `alpha * (exp(x) - 1)`.",
        attributes: &[Attribute::new("alpha", "1")],
        build: |call| {
            let alpha = call.number("alpha")?;
            call.elementwise(|[x]| elu(x, x.scalar(alpha)))
        },
        ..BASE
    },
    Op {
        name: "sigmoid",
        summary: "`1 / (1 + exp(-x))`.",
        build: |call| call.elementwise(|[x]| sigmoid(x)),
        ..BASE
    },
    Op {
        name: "tanh",
        summary: "The hyperbolic tangent.",
        build: |call| call.elementwise(|[x]| x.tanh()),
        ..BASE
    },
    Op {
        name: "silu",
        aliases: &["swish"],
        summary: "`x * sigmoid(x)`.",
        build: |call| call.elementwise(|[x]| silu(x)),
        ..BASE
    },
    Op {
        name: "gelu",
        summary: "`x` times the normal distribution function of `x`. `approximate` is `none` or `tanh`.",
        attributes: &[Attribute::new("approximate", "none")],
        build: |call| match call.choice("approximate", &["none", "tanh"])? {
            "tanh" => call.elementwise(|[x]| gelu_tanh(x)),
            _ => call.elementwise(|[x]| gelu(x)),
        },
        ..BASE
    },
    Op {
        name: "clip",
        summary: "`minimum(maximum(x, min), max)`. Either bound can be left out; for integers it is a whole number.",
        attributes: &[Attribute::bare("min"), Attribute::bare("max")],
        types: Types::Numbers,
        sample: "8x64 min=0 max=1",
        build: clip,
        ..BASE
    },
];

pub(super) const BACKWARD: &[Op] = &[Op {
    name: "silu_backward",
    summary: "The gradient of `silu` at `x`, times `grad`.",
    inputs: &["grad", "x"],
    sample: "8x64 8x64",
    build: |call| call.elementwise(|[grad, x]| grad * sigmoid(x) * (1.0 + x * sigmoid(-x))),
    ..BASE
}];

pub(super) fn leaky_relu<'a>(x: Term<'a>, alpha: Term<'a>) -> Term<'a> {
    x.gt(0.0).select(x, alpha * x)
}

pub(super) fn elu<'a>(x: Term<'a>, alpha: Term<'a>) -> Term<'a> {
    x.gt(0.0).select(x, alpha * x.expm1())
}

pub(super) fn sigmoid(x: Term<'_>) -> Term<'_> {
    1.0 / (1.0 + (-x).exp())
}

pub(super) fn silu(x: Term<'_>) -> Term<'_> {
    x / (1.0 + (-x).exp())
}

/// Through `erfc`, since `1 + erf` cancels for negative `x`.
pub(super) fn gelu(x: Term<'_>) -> Term<'_> {
    0.5 * x * (x * -FRAC_1_SQRT_2).erfc()
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which doesn't cancel either.
fn gelu_tanh(x: Term<'_>) -> Term<'_> {
    let twice_u = x * (1.0 + 0.044715 * x.square()) * (2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    x / (1.0 + (-twice_u).exp())
}

fn clip(call: &Call<'_>) -> Result<Vec<Val>> {
    let dtype: DType = call.inputs[0].dtype;
    let bound = |name| {
        let Some(_) = call.attr(name) else { return Ok(None) };
        if dtype.is_int() {
            call.float_where(name, "a whole number", |bound| bound.trunc() == bound)?;
        }
        // In the data's own dtype, so that a bound beyond its range saturates.
        Ok(Some(
            call.scalar(if dtype.is_int() { dtype } else { dtype.widened() }, call.number(name)?),
        ))
    };
    let (min, max) = (bound("min")?, bound("max")?);
    call.elementwise(|[x]| {
        let x = min.map_or(x, |min| x.max(min.cast(x.dtype)));
        max.map_or(x, |max| x.min(max.cast(x.dtype)))
    })
}
