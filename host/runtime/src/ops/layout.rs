//! Ops that make tensors, or arrange their elements by fixed rules.

use super::{Attribute, Call, Offer, Op, Types};
use crate::Result;
use crate::program::Val;
use crate::tensor::layout::{Shape, element_count};

const COPY: Op = Op { types: Types::All, ..Op::BASE };
const VIEW: Op = Op { offer: Offer::Itself, ..COPY };

pub(super) const OPS: &[Op] = &[
    Op {
        name: "reshape",
        summary: "The same elements in row-major order as `shape`, of which one axis may be -1.",
        attributes: &[Attribute::bare("shape")],
        sample: "8x64 shape=-1",
        build: reshape,
        ..VIEW
    },
    Op {
        name: "transpose",
        summary: "Axis `i` of the result is axis `perm[i]`. Without `perm`, the axes are reversed.",
        attributes: &[Attribute::bare("perm")],
        build: transpose,
        ..VIEW
    },
    Op {
        name: "broadcast_to",
        summary: "`x` repeated to fill `shape`.",
        attributes: &[Attribute::bare("shape")],
        sample: "64 shape=8,64",
        build: |call| Ok(vec![call.broadcast(&call.inputs[0], &call.shape("shape")?)?]),
        ..VIEW
    },
    Op {
        name: "pad",
        summary: "Adds elements of `value` `before` and `after` each axis: one count for all, or one for each.",
        attributes: &[
            Attribute::new("before", "0"),
            Attribute::new("after", "0"),
            Attribute::new("value", "0"),
        ],
        sample: "8x64 before=1",
        build: pad,
        ..COPY
    },
    Op {
        name: "concat",
        aliases: &["concatenate"],
        summary: "Joins tensors along `axis`.",
        inputs: &["parts..."],
        attributes: &[Attribute::new("axis", "0")],
        sample: "8x64 4x64",
        build: concat,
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
        build: |call| Ok(vec![filled(call, call.dtype("dtype")?, &call.shape("shape")?)?]),
        ..COPY
    },
];

fn filled(call: &Call<'_>, dtype: registry_core::DType, shape: &[usize]) -> Result<Val> {
    call.store(dtype, shape, call.scalar(dtype, call.element("value", dtype)?))
}

fn reshape(call: &Call<'_>) -> Result<Vec<Val>> {
    let (x, asked) = (&call.inputs[0], call.ints("shape")?);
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
        call.shape_error(format!(
            "the {} elements of {:?} don't make {asked:?}",
            x.len(),
            x.shape()
        ))
    };
    Ok(vec![call.reshape(x, &resolve().ok_or_else(mismatch)?)?])
}

fn transpose(call: &Call<'_>) -> Result<Vec<Val>> {
    let x = &call.inputs[0];
    let order = match call.attr("perm") {
        Some(_) => call.distinct_axes("perm", x.rank())?,
        None => (0..x.rank()).rev().collect(),
    };
    if order.len() != x.rank() {
        return Err(
            call.shape_error(format!("perm {order:?} must name each axis of {:?}", x.shape()))
        );
    }
    Ok(vec![x.permute(&order)])
}

fn pad(call: &Call<'_>) -> Result<Vec<Val>> {
    let x = &call.inputs[0];
    let (before, after) = (call.sizes("before", x.rank(), 0)?, call.sizes("after", x.rank(), 0)?);
    let extent =
        |axis: usize| x.shape()[axis].saturating_add(before[axis]).saturating_add(after[axis]);
    let shape: Shape = (0..x.rank()).map(extent).collect();
    let padded = filled(call, x.dtype, &shape)?;
    Ok(vec![if shape[..] == *x.shape() {
        x.clone()
    } else {
        call.paste(&padded, x, before.to_vec())?
    }])
}

fn concat(call: &Call<'_>) -> Result<Vec<Val>> {
    let (dtype, first) = (call.shared_dtype(call.inputs)?, &call.inputs[0]);
    let axis = call.axis(first.rank())?;
    let mut shape = Shape::from_slice(first.shape());
    for part in &call.inputs[1..] {
        let agrees = |other: usize| other == axis || part.shape()[other] == shape[other];
        if part.rank() != first.rank() || !(0..first.rank()).all(agrees) {
            let (first, part) = (first.shape(), part.shape());
            return Err(call
                .shape_error(format!("{first:?} and {part:?} may differ only along axis {axis}")));
        }
        shape[axis] = shape[axis].saturating_add(part.shape()[axis]);
    }
    let (mut joined, mut start) = (call.zeros(dtype, &shape)?, vec![0; shape.len()]);
    for part in call.inputs {
        joined = call.paste(&joined, part, start.clone())?;
        start[axis] += part.shape()[axis];
    }
    Ok(vec![joined])
}
