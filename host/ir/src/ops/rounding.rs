//! Rounding to whole numbers, and the tests of what kind of number an element is.

use registry_core::DType;
use registry_core::expr::Unary;

use super::elementwise::{UNARY, broadcast};
use super::{Op, Types};
use crate::Type;

const TEST: Op = Op {
    shape: |signature| Ok(vec![Type::new(DType::Bool, &broadcast(signature)?[0].shape)]),
    ..UNARY
};

pub(super) const OPS: &[Op] = &[
    Op {
        name: "floor",
        summary: "Rounds down.",
        decompose: |call| call.elementwise(|[x]| x.floor()),
        ..UNARY
    },
    Op {
        name: "ceil",
        summary: "Rounds up.",
        decompose: |call| call.elementwise(|[x]| x.unary(Unary::Ceil)),
        ..UNARY
    },
    Op {
        name: "round",
        summary: "Rounds to the nearest whole number, and ties to the even one.",
        decompose: |call| call.elementwise(|[x]| x.round()),
        ..UNARY
    },
    Op {
        name: "trunc",
        summary: "Rounds towards zero.",
        decompose: |call| call.elementwise(|[x]| x.unary(Unary::Trunc)),
        ..UNARY
    },
    Op {
        name: "sign",
        summary: "-1, 0 or 1, by the sign of `x`. NaN stays NaN.",
        types: Types::Numbers,
        decompose: |call| {
            call.elementwise(|[x]| x.gt(0.0).select(x.like(1.0), x.lt(0.0).select(x.like(-1.0), x)))
        },
        ..UNARY
    },
    Op {
        name: "isnan",
        summary: "Whether `x` is NaN, as `bool`.",
        decompose: |call| call.elementwise(|[x]| x.ne(x)),
        ..TEST
    },
    Op {
        name: "isinf",
        summary: "Whether `x` is infinite, as `bool`.",
        decompose: |call| call.elementwise(|[x]| x.abs().eq(f64::INFINITY)),
        ..TEST
    },
];
