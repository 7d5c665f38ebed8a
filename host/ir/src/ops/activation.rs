//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::elementwise::broadcast;
use super::{Attribute, Call, Form, Op, Signature, Types};
use crate::program::{Term, Val};
use crate::{Result, Type};

const BASE: Op = Op { shape: broadcast, form: Form::Broadcast, ..Op::BASE };

const APPROXIMATE: &[&str] = &["none", "tanh"];

pub(super) const OPS: &[Op] = &[
    Op {
        name: "relu",
        summary: "`max(x, 0)`. NaN stays NaN.",
        types: Types::Numbers,
        decompose: |call| call.elementwise(|[x]| x.max(0.0)),
        ..BASE
    },
    Op {
        name: "leaky_relu",
        summary: "`x` where it is positive, else `alpha * x`.",
        attributes: &[Attribute::new("alpha", "0.01")],
        shape: with_alpha,
        decompose: |call| {
            let alpha = call.signature.number("alpha")?;
            call.elementwise(|[x]| leaky_relu(x, x.scalar(alpha)))
        },
        ..BASE
    },
    Op {
        name: "elu",
        summary: "`x` where it is positive, else `alpha * (exp(x) - 1)`.",
        attributes: &[Attribute::new("alpha", "1")],
        shape: with_alpha,
        decompose: |call| {
            let alpha = call.signature.number("alpha")?;
            call.elementwise(|[x]| elu(x, x.scalar(alpha)))
        },
        ..BASE
    },
    Op {
        name: "sigmoid",
        summary: "`1 / (1 + exp(-x))`.",
        decompose: |call| call.elementwise(|[x]| sigmoid(x)),
        ..BASE
    },
    Op {
        name: "tanh",
        summary: "The hyperbolic tangent.",
        decompose: |call| call.elementwise(|[x]| x.tanh()),
        ..BASE
    },
    Op {
        name: "silu",
        aliases: &["swish"],
        summary: "`x * sigmoid(x)`.",
        decompose: |call| call.elementwise(|[x]| silu(x)),
        ..BASE
    },
    Op {
        name: "gelu",
        summary: "`x` times the normal distribution function of `x`. `approximate` is `none` or `tanh`.",
        attributes: &[Attribute::new("approximate", "none")],
        shape: |signature| signature.choice("approximate", APPROXIMATE).and(broadcast(signature)),
        decompose: |call| match call.signature.choice("approximate", APPROXIMATE)? {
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
        shape: clip_shape,
        decompose: clip,
        ..BASE
    },
];

pub(super) const BACKWARD: &[Op] = &[Op {
    name: "silu_backward",
    summary: "The gradient of `silu` at `x`, times `grad`.",
    inputs: &["grad", "x"],
    sample: "8x64 8x64",
    decompose: |call| call.elementwise(|[grad, x]| grad * sigmoid(x) * (1.0 + x * sigmoid(-x))),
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

fn with_alpha(signature: &Signature<'_>) -> Result<Vec<Type>> {
    signature.number("alpha").and(broadcast(signature))
}

fn clip_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    for name in ["min", "max"].into_iter().filter(|name| signature.has(name)) {
        if signature.inputs[0].dtype.is_int() {
            signature.float_where(name, "a whole number", |bound| bound.trunc() == bound)?;
        }
        signature.number(name)?;
    }
    broadcast(signature)
}

fn clip(call: &Call<'_>) -> Result<Vec<Val>> {
    // An integer bound takes the data's own dtype, so that one beyond its range saturates.
    let dtype = call.inputs[0].dtype;
    let dtype = if dtype.is_int() { dtype } else { dtype.widened() };
    let [min, max] = ["min", "max"].map(|name| call.number_term(name, dtype).ok());
    call.elementwise(|[x]| {
        let x = min.map_or(x, |min| x.max(min.cast(x.dtype)));
        max.map_or(x, |max| x.min(max.cast(x.dtype)))
    })
}
