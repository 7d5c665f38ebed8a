//! Ops on the bits of elements.

use registry_core::DType;

use super::elementwise::{BINARY, UNARY};
use super::{Attribute, Op, Signature, Types};
use crate::program::Term;
use crate::{Result, Type};

const LOGIC: Op = Op { types: Types::Bits, ..BINARY };
const SHIFT: Op = Op { types: Types::Integers, ..BINARY };

pub(super) const OPS: &[Op] = &[
    Op {
        name: "bitwise_and",
        summary: "`a & b`.",
        decompose: |call| call.elementwise(|[a, b]| a & b),
        ..LOGIC
    },
    Op {
        name: "bitwise_or",
        summary: "The bits that are set in `a` or in `b`.",
        decompose: |call| call.elementwise(|[a, b]| a | b),
        ..LOGIC
    },
    Op {
        name: "bitwise_xor",
        summary: "`a ^ b`.",
        decompose: |call| call.elementwise(|[a, b]| a ^ b),
        ..LOGIC
    },
    Op {
        name: "bitwise_not",
        aliases: &["invert"],
        summary: "Flips each bit, or negates a `bool`.",
        types: Types::Bits,
        decompose: |call| call.elementwise(|[x]| !x),
        ..UNARY
    },
    Op {
        name: "left_shift",
        summary: "`a << b`. A count that is negative, or not less than the width, shifts every bit out.",
        decompose: |call| call.elementwise(|[a, b]| is_within_width(b).select(a << b, 0.0)),
        ..SHIFT
    },
    Op {
        name: "right_shift",
        summary: "`a >> b`, keeping the sign. The count is as for `left_shift`.",
        decompose: |call| {
            call.elementwise(|[a, b]| is_within_width(b).select(a >> b, -a.lt(0.0).cast(a.dtype)))
        },
        ..SHIFT
    },
    Op {
        name: "bitcast",
        summary: "The same bits as the dtype `to`, which has the same size and is not `bool`.",
        attributes: &[Attribute::bare("to")],
        types: Types::Numbers,
        sample: "8x64 to=T",
        shape: bitcast_shape,
        decompose: |call| call.finish(call.raw(&call.inputs[0]).bitcast(call.outputs[0].dtype)),
        ..UNARY
    },
];

fn is_within_width(count: Term<'_>) -> Term<'_> {
    count.ge(0.0) & count.lt((8 * count.dtype.size()) as f64)
}

fn bitcast_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let ([x], to) = (signature.data()?, signature.dtype("to")?);
    if to == DType::Bool || to.size() != x.dtype.size() {
        let problem = format!("the bits of {} don't make a {to}: `cast` converts values", x.dtype);
        return Err(signature.dtype_error(problem));
    }
    Ok(vec![Type::new(to, &x.shape)])
}
