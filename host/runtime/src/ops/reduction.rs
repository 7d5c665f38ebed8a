//! Ops that combine elements along axes.

use registry_core::{Attr, DType, Reducer};

use super::elementwise::ordered;
use super::{Attribute, Call, Offer, Op, Types};
use crate::Result;
use crate::program::Val;
use crate::tensor::layout::{Layout, Shape};

const KEEPDIMS: Attribute = Attribute::new("keepdims", "false");
const BASE: Op =
    Op { attributes: &[Attribute::new("axes", "all"), KEEPDIMS], types: Types::All, ..Op::BASE };

pub(super) const OPS: &[Op] = &[
    Op {
        name: "sum",
        summary: "The sum along `axes`. That of `u8` or `bool` is `u32`; other integers wrap.",
        build: |call| match call.inputs[0].dtype {
            DType::U8 | DType::Bool => reduce(call, Reducer::Sum, DType::U32),
            dtype => reduce(call, Reducer::Sum, dtype),
        },
        ..BASE
    },
    Op {
        name: "mean",
        summary: "The mean along `axes`; NaN over an empty axis.",
        types: Types::Floats,
        build: mean,
        ..BASE
    },
    Op {
        name: "max",
        summary: "The greatest along `axes`, or NaN if there is one. An empty axis is an error.",
        build: |call| reduce(call, Reducer::Max, call.inputs[0].dtype),
        ..BASE
    },
    Op {
        name: "min",
        summary: "The least along `axes`, likewise.",
        build: |call| reduce(call, Reducer::Min, call.inputs[0].dtype),
        ..BASE
    },
    Op {
        name: "argmax",
        summary: "The `i32` position of the first NaN, else of the first greatest, along `axis`. \
                  Without `axis`, that in the flattened tensor.",
        attributes: &[Attribute::bare("axis"), KEEPDIMS],
        offer: Offer::Itself,
        build: argmax,
        ..BASE
    },
    Op {
        name: "dot",
        summary: "The inner product of two vectors.",
        inputs: &["a", "b"],
        types: Types::Numbers,
        sample: "64 64",
        build: dot,
        ..Op::BASE
    },
];

fn finish(call: &Call<'_>, result: Val, axes: &[usize]) -> Result<Vec<Val>> {
    Ok(vec![if call.flag("keepdims")? { result } else { result.without_axes(axes) }])
}

fn reduce(call: &Call<'_>, reducer: Reducer, dtype: DType) -> Result<Vec<Val>> {
    let [x] = call.data()?;
    let axes = call.axes(x.rank())?;
    finish(call, call.reduce(reducer, dtype, x.shape(), &axes, call.load(x))?, &axes)
}

fn mean(call: &Call<'_>) -> Result<Vec<Val>> {
    let [x] = call.data()?;
    let axes = call.axes(x.rank())?;
    let count: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
    let sum = call.sum(x.shape(), &axes, call.load(x))?;
    let mean = call.load(&sum) / call.scalar(sum.dtype, count);
    finish(call, call.store(x.dtype, sum.shape(), mean)?, &axes)
}

fn argmax(call: &Call<'_>) -> Result<Vec<Val>> {
    let [x] = call.data()?;
    let (rows, axis, axes) = match call.attr("axis") {
        Some(_) => call.axis(x.rank()).map(|axis| (x.clone(), axis, vec![axis]))?,
        None => (call.reshape(x, &[x.len()])?, 0, (0..x.rank()).collect()),
    };
    if i32::try_from(rows.shape()[axis]).is_err() {
        return Err(call.shape_error(format!(
            "positions among {} elements don't fit i32",
            rows.shape()[axis]
        )));
    }
    let mut shape = Shape::from_slice(rows.shape());
    shape.remove(axis);
    let attrs = vec![("axis", Attr::Int(axis as i64))];
    let found =
        match call.offer_one("argmax", std::slice::from_ref(&rows), attrs, DType::I32, &shape)? {
            Some(native) => native,
            None => {
                let value = ordered(call.load(&rows));
                let greatest = call.greatest(rows.shape(), &[axis], value)?;
                // With a NaN in the row the greatest is NaN, which nothing equals.
                let wins = value.eq(call.load(&greatest)) | value.ne(value);
                let position = wins.select(call.index(DType::I32, axis), f64::from(i32::MAX));
                call.reduce(Reducer::Min, DType::I32, rows.shape(), &[axis], position)?
            }
        };
    let mut kept = Shape::from_slice(x.shape());
    axes.iter().for_each(|&axis| kept[axis] = 1);
    finish(call, found.with(Layout::contiguous(&kept)), &axes)
}

fn dot(call: &Call<'_>) -> Result<Vec<Val>> {
    let [a, b] = call.data()?;
    if a.rank() != 1 || a.shape() != b.shape() {
        let (a, b) = (a.shape(), b.shape());
        return Err(call.shape_error(format!(
            "it takes two vectors of one length, not {a:?} and {b:?}; see `matmul`"
        )));
    }
    let sum = call.reduce(Reducer::Sum, a.dtype, a.shape(), &[0], call.load(a) * call.load(b))?;
    Ok(vec![sum.without_axes(&[0])])
}
