//! Arithmetic, comparisons and conversions, element by element with broadcasting.

use registry_core::{DType, MAX_INPUTS};

use super::{Attribute, Form, Numbers, Op, Signature, Types, formula};
use crate::program::{Term, Terms};
use crate::{Result, Type};

pub(super) const UNARY: Op = Op { shape: broadcast, form: Form::Broadcast, ..Op::BASE };
pub(super) const BINARY: Op = Op {
    inputs: &["a", "b"],
    types: Types::All,
    sample: "8x64 64",
    numbers: Numbers::Widened,
    ..UNARY
};
const COMPARISON: Op = Op {
    shape: |signature| Ok(vec![Type::new(DType::Bool, &broadcast(signature)?[0].shape)]),
    numbers: Numbers::Compared,
    ..BINARY
};
pub(super) const NUMERIC: Op = Op { types: Types::Numbers, ..BINARY };

pub(super) const OPS: &[Op] = &[
    Op {
        name: "add",
        summary: "`a + b`. Integers wrap; for `bool` it is or.",
        decompose: |call| {
            call.elementwise(|[a, b]| if a.dtype == DType::Bool { a | b } else { a + b })
        },
        ..BINARY
    },
    Op {
        name: "sub",
        aliases: &["subtract"],
        summary: "`a - b`.",
        decompose: |call| call.elementwise(|[a, b]| a - b),
        ..NUMERIC
    },
    Op {
        name: "mul",
        aliases: &["multiply"],
        summary: "`a * b`. For `bool` it is and.",
        decompose: |call| {
            call.elementwise(|[a, b]| if a.dtype == DType::Bool { a & b } else { a * b })
        },
        ..BINARY
    },
    Op {
        name: "div",
        aliases: &["divide"],
        summary: "`a / b`. For integers it truncates, and gives 0 where `b` is 0.",
        decompose: |call| call.elementwise(|[a, b]| a / b),
        ..NUMERIC
    },
    Op {
        name: "pow",
        aliases: &["power"],
        summary: "`a` to the power `b`. For integers a negative power truncates to 0, unless `a` is 1 or -1.",
        decompose: |call| call.elementwise(|[a, b]| power(a, b)),
        ..NUMERIC
    },
    Op {
        name: "maximum",
        summary: "The greater, or NaN if either is.",
        decompose: |call| {
            call.elementwise(|[a, b]| if a.dtype == DType::Bool { a | b } else { a.max(b) })
        },
        ..BINARY
    },
    Op {
        name: "minimum",
        summary: "The lesser, or NaN if either is.",
        decompose: |call| {
            call.elementwise(|[a, b]| if a.dtype == DType::Bool { a & b } else { a.min(b) })
        },
        ..BINARY
    },
    Op {
        name: "neg",
        aliases: &["negative"],
        summary: "`-x`.",
        types: Types::Numbers,
        decompose: |call| call.elementwise(|[x]| -x),
        ..UNARY
    },
    Op {
        name: "abs",
        summary: "The magnitude.",
        types: Types::Numbers,
        decompose: |call| call.elementwise(|[x]| x.abs()),
        ..UNARY
    },
    Op {
        name: "exp",
        summary: "`e` to the power `x`.",
        decompose: |call| call.elementwise(|[x]| x.exp()),
        ..UNARY
    },
    Op {
        name: "log",
        summary: "The natural logarithm.",
        decompose: |call| call.elementwise(|[x]| x.log()),
        ..UNARY
    },
    Op {
        name: "sqrt",
        summary: "The square root.",
        decompose: |call| call.elementwise(|[x]| x.sqrt()),
        ..UNARY
    },
    Op {
        name: "erf",
        summary: "The error function.",
        decompose: |call| call.elementwise(|[x]| x.erf()),
        ..UNARY
    },
    Op {
        name: "sin",
        summary: "The sine.",
        decompose: |call| call.elementwise(|[x]| x.sin()),
        ..UNARY
    },
    Op {
        name: "cos",
        summary: "The cosine.",
        decompose: |call| call.elementwise(|[x]| x.cos()),
        ..UNARY
    },
    Op {
        name: "eq",
        aliases: &["equal"],
        summary: "`a == b`, as `bool`.",
        decompose: |call| call.elementwise(|[a, b]| a.eq(b)),
        ..COMPARISON
    },
    Op {
        name: "ne",
        aliases: &["not_equal"],
        summary: "`a != b`, as `bool`.",
        decompose: |call| call.elementwise(|[a, b]| a.ne(b)),
        ..COMPARISON
    },
    Op {
        name: "lt",
        aliases: &["less"],
        summary: "`a < b`, as `bool`.",
        decompose: |call| call.elementwise(|[a, b]| ordered(a).lt(ordered(b))),
        ..COMPARISON
    },
    Op {
        name: "le",
        aliases: &["less_equal"],
        summary: "`a <= b`, as `bool`.",
        decompose: |call| call.elementwise(|[a, b]| ordered(a).le(ordered(b))),
        ..COMPARISON
    },
    Op {
        name: "gt",
        aliases: &["greater"],
        summary: "`a > b`, as `bool`.",
        decompose: |call| call.elementwise(|[a, b]| ordered(a).gt(ordered(b))),
        ..COMPARISON
    },
    Op {
        name: "ge",
        aliases: &["greater_equal"],
        summary: "`a >= b`, as `bool`.",
        decompose: |call| call.elementwise(|[a, b]| ordered(a).ge(ordered(b))),
        ..COMPARISON
    },
    Op {
        name: "where",
        summary: "`a` where the `bool` condition is true, else `b`.",
        inputs: &["condition", "a", "b"],
        sample: "bool:8x64 8x64 64",
        shape: select_shape,
        decompose: |call| {
            let [condition, a, b] = call.first().map(|input| call.raw(input));
            call.finish(condition.select(a, b))
        },
        numbers: Numbers::Rounded,
        ..BINARY
    },
    Op {
        name: "cast",
        summary: "Converts to the dtype `to`. Floats round to nearest; float to integer truncates and \
                  saturates, with NaN giving 0; integer to integer wraps.",
        attributes: &[Attribute::bare("to")],
        types: Types::All,
        sample: "8x63 to=u8",
        shape: |signature| Ok(vec![Type::new(signature.dtype("to")?, &signature.inputs[0].shape)]),
        view: Some(|signature, x, _| {
            Ok((signature.dtype("to")? == signature.inputs[0].dtype).then(|| x.clone()))
        }),
        decompose: |call| call.finish(call.raw(&call.inputs[0])),
        ..UNARY
    },
    Op {
        name: "map",
        summary: "Evaluates the [formula](#formulas) `expr` in one pass, over up to 7 inputs named `a`, `b`, ...",
        inputs: &["inputs..."],
        attributes: &[Attribute::bare("expr")],
        form: Form::Never,
        sample: "8x64 64 expr=a*b+a",
        shape: map_shape,
        decompose: |call| {
            let inputs: Vec<_> = call.inputs.iter().map(|input| call.load(input)).collect();
            call.finish(evaluate(call.signature, call, &inputs, call.arithmetic_dtype())?)
        },
        ..BINARY
    },
];

/// The shape rule of inputs that share a dtype and broadcast together.
pub(super) fn broadcast(signature: &Signature<'_>) -> Result<Vec<Type>> {
    joined(signature, signature.shared_dtype(signature.inputs)?)
}

/// One output of `dtype`, in the shape that the inputs broadcast to.
fn joined(signature: &Signature<'_>, dtype: DType) -> Result<Vec<Type>> {
    let shape = signature.broadcast_all(signature.inputs.iter().map(|input| &input.shape[..]))?;
    Ok(vec![Type { dtype, shape }])
}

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

fn select_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let condition = signature.inputs[0].dtype;
    if condition != DType::Bool {
        let problem = format!("the condition must be bool, not {condition}: `cast` it to bool");
        return Err(signature.dtype_error(problem));
    }
    joined(signature, signature.shared_dtype(&signature.inputs[1..])?)
}

fn map_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let count = signature.inputs.len();
    if count > MAX_INPUTS {
        let problem = format!("it takes at most {MAX_INPUTS} inputs, not {count}");
        return Err(signature.argument_error(problem));
    }
    // Masks may stand beside data of any one dtype.
    let mut data = signature.inputs.to_vec();
    data.retain(|input| input.dtype != DType::Bool);
    let dtype = if data.is_empty() { DType::Bool } else { signature.shared_dtype(&data)? };
    let terms = Terms::default();
    let inputs = signature.inputs.iter().map(|input| terms.constant(input.dtype.widened(), 0.0));
    let result = evaluate(signature, &terms, &inputs.collect::<Vec<_>>(), dtype)?;
    joined(signature, if result.dtype == DType::Bool { DType::Bool } else { dtype })
}

fn evaluate<'a>(
    signature: &Signature<'_>,
    terms: &'a Terms,
    inputs: &[Term<'a>],
    dtype: DType,
) -> Result<Term<'a>> {
    formula::evaluate(&signature.text("expr")?, terms, inputs, dtype)
        .map_err(|error| signature.argument_error(error.to_string()))
}
