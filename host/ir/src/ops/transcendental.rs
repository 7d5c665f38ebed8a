//! Trigonometric and hyperbolic functions, in forms that neither cancel near 0 nor overflow early.

use std::f64::consts::LN_2;

use super::Op;
use super::elementwise::UNARY;
use crate::program::Term;

/// Past this, `exp(-x)` is lost beside `exp(x)` even in `f64`.
const ONE_SIDED: f64 = 20.0;
/// Past this, 1 is lost beside `x * x` even in `f64`.
const LARGE: f64 = (1u32 << 28) as f64;

pub(super) const OPS: &[Op] = &[
    Op {
        name: "log1p",
        summary: "`log(1 + x)`, accurate for small `x`.",
        decompose: |call| call.elementwise(|[x]| x.log1p()),
        ..UNARY
    },
    Op {
        name: "expm1",
        summary: "`exp(x) - 1`, accurate for small `x`.",
        decompose: |call| call.elementwise(|[x]| x.expm1()),
        ..UNARY
    },
    Op {
        name: "tan",
        summary: "The tangent.",
        decompose: |call| call.elementwise(|[x]| x.sin() / x.cos()),
        ..UNARY
    },
    Op {
        name: "asin",
        aliases: &["arcsin"],
        summary: "The inverse sine.",
        decompose: |call| call.elementwise(|[x]| x.atan2(other_leg(x))),
        ..UNARY
    },
    Op {
        name: "acos",
        aliases: &["arccos"],
        summary: "The inverse cosine.",
        decompose: |call| call.elementwise(|[x]| other_leg(x).atan2(x)),
        ..UNARY
    },
    Op {
        name: "atan",
        aliases: &["arctan"],
        summary: "The inverse tangent.",
        decompose: |call| call.elementwise(|[x]| x.atan2(1.0)),
        ..UNARY
    },
    Op {
        name: "sinh",
        summary: "The hyperbolic sine.",
        decompose: |call| call.elementwise(|[x]| odd(x, sinh)),
        ..UNARY
    },
    Op {
        name: "cosh",
        summary: "The hyperbolic cosine.",
        decompose: |call| call.elementwise(|[x]| cosh(x.abs())),
        ..UNARY
    },
    Op {
        name: "asinh",
        aliases: &["arcsinh"],
        summary: "The inverse hyperbolic sine.",
        decompose: |call| call.elementwise(|[x]| odd(x, asinh)),
        ..UNARY
    },
    Op {
        name: "acosh",
        aliases: &["arccosh"],
        summary: "The inverse hyperbolic cosine.",
        decompose: |call| call.elementwise(|[x]| acosh(x)),
        ..UNARY
    },
    Op {
        name: "atanh",
        aliases: &["arctanh"],
        summary: "The inverse hyperbolic tangent.",
        decompose: |call| call.elementwise(|[x]| odd(x, |x| ((x + x) / (1.0 - x)).log1p() * 0.5)),
        ..UNARY
    },
];

/// `sqrt(1 - x * x)`.
fn other_leg(x: Term<'_>) -> Term<'_> {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

/// The odd function that is `f` for positive numbers.
fn odd<'a>(x: Term<'a>, f: impl FnOnce(Term<'a>) -> Term<'a>) -> Term<'a> {
    let magnitude = f(x.abs());
    x.eq(0.0).select(x, x.lt(0.0).select(-magnitude, magnitude))
}

/// `exp(x) / 2`, which is finite for a little longer than `exp(x)` is.
fn half_exp(x: Term<'_>) -> Term<'_> {
    let root = (x * 0.5).exp();
    root * 0.5 * root
}

fn sinh(x: Term<'_>) -> Term<'_> {
    let grown = x.expm1();
    x.gt(ONE_SIDED).select(half_exp(x), (grown + grown / (grown + 1.0)) * 0.5)
}

fn cosh(x: Term<'_>) -> Term<'_> {
    let grown = x.exp();
    x.gt(ONE_SIDED).select(half_exp(x), (grown + 1.0 / grown) * 0.5)
}

fn asinh(x: Term<'_>) -> Term<'_> {
    let excess = x + x.square() / (1.0 + (1.0 + x.square()).sqrt());
    x.gt(LARGE).select(x.log() + LN_2, excess.log1p())
}

fn acosh(x: Term<'_>) -> Term<'_> {
    let excess = (x - 1.0) + ((x - 1.0) * (x + 1.0)).sqrt();
    x.gt(LARGE).select(x.log() + LN_2, x.ge(1.0).select(excess.log1p(), f64::NAN))
}
