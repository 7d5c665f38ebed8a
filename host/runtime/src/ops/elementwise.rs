//! Arithmetic, comparisons and conversions, element by element with broadcasting.

use registry_core::{DType, MAX_INPUTS};

use super::{Attribute, Call, Offer, Op, Types, formula};
use crate::Result;
use crate::program::{Term, Val};

const UNARY: Op = Op { offer: Offer::Broadcast, ..Op::BASE };
const BINARY: Op = Op { inputs: &["a", "b"], types: Types::All, sample: "8x64 64", ..UNARY };
const NUMERIC: Op = Op { types: Types::Numbers, ..BINARY };

pub(super) const OPS: &[Op] = &[
    Op {
        name: "add",
        summary: "`a + b`. Integers wrap; for `bool` it is or.",
        build: |call| call.elementwise(|[a, b]| if a.dtype == DType::Bool { a | b } else { a + b }),
        ..BINARY
    },
    Op {
        name: "sub",
        aliases: &["subtract"],
        summary: "`a - b`.",
        build: |call| call.elementwise(|[a, b]| a - b),
        ..NUMERIC
    },
    Op {
        name: "mul",
        aliases: &["multiply"],
        summary: "`a * b`. For `bool` it is and.",
        build: |call| call.elementwise(|[a, b]| if a.dtype == DType::Bool { a & b } else { a * b }),
        ..BINARY
    },
    Op {
        name: "div",
        aliases: &["divide"],
        summary: "`a / b`. For integers it truncates, and gives 0 where `b` is 0.",
        build: |call| call.elementwise(|[a, b]| a / b),
        ..NUMERIC
    },
    Op {
        name: "pow",
        aliases: &["power"],
        summary: "`a` to the power `b`. For integers a negative power truncates to 0, unless `a` is 1 or -1.",
        build: |call| call.elementwise(|[a, b]| power(a, b)),
        ..NUMERIC
    },
    Op {
        name: "maximum",
        summary: "The greater, or NaN if either is.",
        build: |call| {
            call.elementwise(|[a, b]| if a.dtype == DType::Bool { a | b } else { a.max(b) })
        },
        ..BINARY
    },
    Op {
        name: "minimum",
        summary: "The lesser, or NaN if either is.",
        build: |call| {
            call.elementwise(|[a, b]| if a.dtype == DType::Bool { a & b } else { a.min(b) })
        },
        ..BINARY
    },
    Op {
        name: "neg",
        aliases: &["negative"],
        summary: "`-x`.",
        types: Types::Numbers,
        build: |call| call.elementwise(|[x]| -x),
        ..UNARY
    },
    Op {
        name: "abs",
        summary: "The magnitude.",
        types: Types::Numbers,
        build: |call| call.elementwise(|[x]| x.abs()),
        ..UNARY
    },
    Op {
        name: "exp",
        summary: "`e` to the power `x`.",
        build: |call| call.elementwise(|[x]| x.exp()),
        ..UNARY
    },
    Op {
        name: "log",
        summary: "The natural logarithm.",
        build: |call| call.elementwise(|[x]| x.log()),
        ..UNARY
    },
    Op {
        name: "sqrt",
        summary: "The square root.",
        build: |call| call.elementwise(|[x]| x.sqrt()),
        ..UNARY
    },
    Op {
        name: "erf",
        summary: "The error function.",
        build: |call| call.elementwise(|[x]| x.erf()),
        ..UNARY
    },
    Op {
        name: "sin",
        summary: "The sine.",
        build: |call| call.elementwise(|[x]| x.sin()),
        ..UNARY
    },
    Op {
        name: "cos",
        summary: "The cosine.",
        build: |call| call.elementwise(|[x]| x.cos()),
        ..UNARY
    },
    Op {
        name: "eq",
        aliases: &["equal"],
        summary: "`a == b`, as `bool`.",
        build: |call| call.elementwise(|[a, b]| a.eq(b)),
        ..BINARY
    },
    Op {
        name: "ne",
        aliases: &["not_equal"],
        summary: "`a != b`, as `bool`.",
        build: |call| call.elementwise(|[a, b]| a.ne(b)),
        ..BINARY
    },
    Op {
        name: "lt",
        aliases: &["less"],
        summary: "`a < b`, as `bool`.",
        build: |call| call.elementwise(|[a, b]| ordered(a).lt(ordered(b))),
        ..BINARY
    },
    Op {
        name: "le",
        aliases: &["less_equal"],
        summary: "`a <= b`, as `bool`.",
        build: |call| call.elementwise(|[a, b]| ordered(a).le(ordered(b))),
        ..BINARY
    },
    Op {
        name: "gt",
        aliases: &["greater"],
        summary: "`a > b`, as `bool`.",
        build: |call| call.elementwise(|[a, b]| ordered(a).gt(ordered(b))),
        ..BINARY
    },
    Op {
        name: "ge",
        aliases: &["greater_equal"],
        summary: "`a >= b`, as `bool`.",
        build: |call| call.elementwise(|[a, b]| ordered(a).ge(ordered(b))),
        ..BINARY
    },
    Op {
        name: "where",
        summary: "`a` where the `bool` condition is true, else `b`.",
        inputs: &["condition", "a", "b"],
        sample: "bool:8x64 8x64 64",
        build: select,
        ..BINARY
    },
    Op {
        name: "cast",
        summary: "Converts to the dtype `to`. Floats round to nearest; float to integer truncates and \
                  saturates, with NaN giving 0; integer to integer wraps.",
        attributes: &[Attribute::bare("to")],
        types: Types::All,
        sample: "8x63 to=u8",
        build: |call| Ok(vec![call.cast(&call.inputs[0], call.dtype("to")?)?]),
        ..UNARY
    },
    Op {
        name: "map",
        summary: "Evaluates the [formula](#formulas) `expr` in one pass, over up to 7 inputs named `a`, `b`, ...",
        inputs: &["inputs..."],
        attributes: &[Attribute::bare("expr")],
        offer: Offer::Itself,
        sample: "8x64 64 expr=a*b+a",
        build: map,
        ..BINARY
    },
];

/// `bool` has no order of its own in the primitives' vocabulary.
pub(super) fn ordered(x: Term<'_>) -> Term<'_> {
    if x.dtype == DType::Bool { x.cast(DType::U32) } else { x }
}

pub(super) fn power<'a>(base: Term<'a>, exponent: Term<'a>) -> Term<'a> {
    if base.dtype.is_float() {
        return base.pow(exponent);
    }
    let (mut result, mut square, mut bits) = (base.like(1.0), base, exponent);
    for _ in 0..8 * base.dtype.size() {
        result = (bits & 1.0).eq(1.0).select(result * square, result);
        (square, bits) = (square.square(), bits >> 1.0);
    }
    (exponent.ge(0.0) | base.abs().eq(1.0)).select(result, 0.0)
}

fn select(call: &Call<'_>) -> Result<Vec<Val>> {
    let (condition, choices) = (&call.inputs[0], &call.inputs[1..]);
    if condition.dtype != DType::Bool {
        return Err(call.dtype_error(format!(
            "the condition must be bool, not {}: `cast` it",
            condition.dtype
        )));
    }
    let dtype = call.shared_dtype(choices)?;
    let shape = call.broadcast_all(call.inputs.iter().map(Val::shape))?;
    let chosen = call.raw(condition).select(call.raw(&choices[0]), call.raw(&choices[1]));
    Ok(vec![call.store(dtype, &shape, chosen)?])
}

fn map(call: &Call<'_>) -> Result<Vec<Val>> {
    if call.inputs.len() > MAX_INPUTS {
        return Err(call.argument_error(format!(
            "it takes at most {MAX_INPUTS} inputs, not {}",
            call.inputs.len()
        )));
    }
    // Masks may stand beside data of any one dtype.
    let data: Vec<&Val> = call.inputs.iter().filter(|input| input.dtype != DType::Bool).collect();
    let dtype = if data.is_empty() { DType::Bool } else { call.shared_dtype(data)? };
    let shape = call.broadcast_all(call.inputs.iter().map(Val::shape))?;
    let inputs: Vec<Term<'_>> = call.inputs.iter().map(|input| call.load(input)).collect();
    let term = formula::evaluate(&call.text("expr")?, call, &inputs, dtype)
        .map_err(|error| call.argument_error(error.to_string()))?;
    Ok(vec![call.store(
        if term.dtype == DType::Bool { DType::Bool } else { dtype },
        &shape,
        term,
    )?])
}
