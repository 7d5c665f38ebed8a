//! Ops that make tensors, or arrange their elements by fixed rules.

use super::{Attribute, Call, Form, Op, Signature, Types};
use crate::layout::{Shape, element_count};
use crate::program::Val;
use crate::{Result, Type};

const COPY: Op = Op { types: Types::All, ..Op::BASE };
const VIEW: Op = Op { form: Form::Never, ..COPY };

pub(super) const OPS: &[Op] = &[
    Op {
        name: "reshape",
        summary: "The same elements in row-major order as `shape`, of which one axis may be -1.",
        attributes: &[Attribute::bare("shape")],
        sample: "8x64 shape=-1",
        shape: reshape_shape,
        view: Some(|_, x, shape| Ok(x.reshape(shape))),
        decompose: |call| Ok(vec![call.reshape(&call.inputs[0], call.shape())?]),
        ..VIEW
    },
    Op {
        name: "transpose",
        summary: "Axis `i` of the result is axis `perm[i]`. Without `perm`, the axes are reversed.",
        attributes: &[Attribute::bare("perm")],
        shape: |signature| {
            let x = signature.inputs[0];
            let shape = permutation(signature)?.iter().map(|&axis| x.shape[axis]).collect();
            Ok(vec![Type { dtype: x.dtype, shape }])
        },
        view: Some(|signature, x, _| Ok(Some(x.permute(&permutation(signature)?)))),
        ..VIEW
    },
    Op {
        name: "broadcast_to",
        summary: "`x` repeated to fill `shape`.",
        attributes: &[Attribute::bare("shape")],
        sample: "64 shape=8,64",
        shape: broadcast_shape,
        view: Some(|_, x, shape| Ok(x.broadcast(shape))),
        ..VIEW
    },
    Op {
        name: "concat",
        aliases: &["concatenate"],
        summary: "Joins tensors along `axis`.",
        inputs: &["parts..."],
        attributes: &[Attribute::new("axis", "0")],
        sample: "8x64 4x64",
        shape: concat_shape,
        decompose: concat,
        ..COPY
    },
    Op {
        name: "full",
        summary: "A new tensor of `shape` and `dtype`, with `value` in every element.",
        inputs: &[],
        attributes: &[
            Attribute::bare("shape"),
            Attribute::new("dtype", "f32"),
            Attribute::new("value", "0"),
        ],
        sample: "shape=8,64 dtype=T",
        shape: |signature| {
            let dtype = signature.dtype("dtype")?;
            signature.element("value", dtype)?;
            Ok(vec![Type { dtype, shape: signature.shape("shape")? }])
        },
        decompose: |call| call.finish(call.number_term("value", call.outputs[0].dtype)?),
        ..COPY
    },
];

fn reshape_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let (x, asked) = (signature.inputs[0], signature.ints("shape")?);
    let resolve = || {
        let unknown = asked.iter().position(|&extent| extent == -1);
        let extent = |(axis, &extent)| {
            if Some(axis) == unknown { Some(1) } else { usize::try_from(extent).ok() }
        };
        let mut shape = asked.iter().enumerate().map(extent).collect::<Option<Shape>>()?;
        if let Some(axis) = unknown {
            shape[axis] = x.len().checked_div(element_count(&shape)?)?;
        }
        (element_count(&shape)? == x.len()).then_some(shape)
    };
    let mismatch = || {
        let problem = format!("the {} elements of {:?} don't make {asked:?}", x.len(), x.shape);
        signature.shape_error(problem)
    };
    Ok(vec![Type { dtype: x.dtype, shape: resolve().ok_or_else(mismatch)? }])
}

fn permutation(signature: &Signature<'_>) -> Result<Vec<usize>> {
    let x = signature.inputs[0];
    let order = match signature.attr("perm") {
        Some(_) => signature.distinct_axes("perm", x.rank())?,
        None => (0..x.rank()).rev().collect(),
    };
    if order.len() != x.rank() {
        let problem = format!("perm {order:?} must name each axis of {:?}", x.shape);
        return Err(signature.shape_error(problem));
    }
    Ok(order)
}

fn broadcast_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let (x, shape) = (signature.inputs[0], signature.shape("shape")?);
    signature.expect_broadcast(x, &shape)?;
    Ok(vec![Type { dtype: x.dtype, shape }])
}

fn concat_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    signature.shared_dtype(signature.inputs)?;
    let first = signature.inputs[0];
    let (axis, mut joined) = (signature.axis(first.rank())?, first.clone());
    for part in &signature.inputs[1..] {
        let agrees = |other: usize| other == axis || part.shape[other] == first.shape[other];
        if part.rank() != first.rank() || !(0..first.rank()).all(agrees) {
            let (first, part) = (&first.shape, &part.shape);
            let problem = format!("{first:?} and {part:?} may differ only along axis {axis}");
            return Err(signature.shape_error(problem));
        }
        joined.shape[axis] = joined.shape[axis].saturating_add(part.shape[axis]);
    }
    Ok(vec![joined])
}

fn concat(call: &Call<'_>) -> Result<Vec<Val>> {
    let (axis, shape) = (call.signature.axis(call.shape().len())?, call.shape());
    let (mut joined, mut start) = (call.zeros(call.outputs[0].dtype, shape)?, vec![0; shape.len()]);
    for part in call.inputs {
        joined = call.paste(&joined, part, start.clone())?;
        start[axis] += part.shape()[axis];
    }
    Ok(vec![joined])
}
