//! Ops that combine elements along axes.

use registry_core::{Attr, DType, Reducer};

use super::elementwise::ordered;
use super::{Attribute, Call, Form, Op, Signature, Types};
use crate::layout::Shape;
use crate::program::{Offer, Val};
use crate::{Result, Type};

const AXES: Attribute = Attribute::new("axes", "all");
const KEEPDIMS: Attribute = Attribute::new("keepdims", "false");
const BASE: Op = Op { attributes: &[AXES, KEEPDIMS], types: Types::All, ..Op::BASE };
const SEARCH: Op = Op {
    attributes: &[Attribute::bare("axis"), KEEPDIMS],
    shape: search_shape,
    form: Form::Normal(search_form),
    ..BASE
};

pub(super) const OPS: &[Op] = &[
    Op {
        name: "sum",
        summary: "The sum along `axes`. That of `u8` or `bool` is `u32`, and that of `i8` is `i32`; other integers wrap.",
        shape: total_shape,
        decompose: |call| reduce(call, Reducer::Sum),
        ..BASE
    },
    Op {
        name: "prod",
        summary: "The product along `axes`, in the dtype that `sum` gives.",
        shape: total_shape,
        decompose: |call| reduce(call, Reducer::Product),
        ..BASE
    },
    Op {
        name: "mean",
        summary: "The mean along `axes`; NaN over an empty axis.",
        types: Types::Floats,
        shape: |signature| reduced(signature, signature.data::<1>()?[0].dtype, &axes(signature)?),
        decompose: mean,
        ..BASE
    },
    Op {
        name: "var",
        summary: "The variance along `axes`: the squared distances from the mean, summed and divided by their \
                  number less `ddof`.",
        attributes: &[AXES, KEEPDIMS, Attribute::new("ddof", "0")],
        types: Types::Floats,
        shape: |signature| {
            signature.float_where("ddof", "a finite number", f64::is_finite)?;
            reduced(signature, signature.data::<1>()?[0].dtype, &axes(signature)?)
        },
        decompose: variance,
        ..BASE
    },
    Op {
        name: "max",
        summary: "The greatest along `axes`, or NaN if there is one. An empty axis is an error.",
        shape: extreme_shape,
        decompose: |call| reduce(call, Reducer::Max),
        ..BASE
    },
    Op {
        name: "min",
        summary: "The least along `axes`, likewise.",
        shape: extreme_shape,
        decompose: |call| reduce(call, Reducer::Min),
        ..BASE
    },
    Op {
        name: "argmax",
        summary: "The `i32` position of the first NaN, else of the first greatest, along `axis`. \
                  Without `axis`, that in the flattened tensor.",
        decompose: |call| search(call, Reducer::Max),
        ..SEARCH
    },
    Op {
        name: "argmin",
        summary: "The position of the first NaN, else of the first least, likewise.",
        decompose: |call| search(call, Reducer::Min),
        ..SEARCH
    },
    Op {
        name: "dot",
        summary: "The inner product of two vectors.",
        inputs: &["a", "b"],
        types: Types::Numbers,
        sample: "64 64",
        shape: dot_shape,
        decompose: dot,
        ..Op::BASE
    },
];

fn axes(signature: &Signature<'_>) -> Result<Vec<usize>> {
    signature.axes(signature.inputs[0].rank())
}

/// One output of `dtype`, in the input's shape with `axes` reduced.
fn reduced(signature: &Signature<'_>, dtype: DType, axes: &[usize]) -> Result<Vec<Type>> {
    let keepdims = signature.flag("keepdims")?;
    let extent =
        |(axis, &extent)| if axes.contains(&axis) { keepdims.then_some(1) } else { Some(extent) };
    let shape = signature.inputs[0].shape.iter().enumerate().filter_map(extent).collect();
    Ok(vec![Type { dtype, shape }])
}

/// The dtype of a sum or a product. Narrow integers would overflow at once.
pub(super) fn total_dtype(dtype: DType) -> DType {
    match dtype {
        DType::Bool => DType::U32,
        _ if dtype.is_int() => dtype.widened(),
        _ => dtype,
    }
}

fn total_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    reduced(signature, total_dtype(signature.inputs[0].dtype), &axes(signature)?)
}

fn expect_elements(signature: &Signature<'_>, axes: &[usize]) -> Result<()> {
    let shape = &signature.inputs[0].shape;
    if axes.iter().all(|&axis| shape[axis] > 0) {
        return Ok(());
    }
    Err(signature
        .shape_error(format!("an empty axis of {shape:?} has no greatest or least element")))
}

fn extreme_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let axes = axes(signature)?;
    expect_elements(signature, &axes)?;
    reduced(signature, signature.inputs[0].dtype, &axes)
}

fn reduce(call: &Call<'_>, reducer: Reducer) -> Result<Vec<Val>> {
    let ([x], dtype) = (call.first(), call.outputs[0].dtype);
    let result = call.reduce(reducer, dtype, x.shape(), &axes(call.signature)?, call.load(x))?;
    Ok(vec![call.reshape(&result, call.shape())?])
}

fn mean(call: &Call<'_>) -> Result<Vec<Val>> {
    let ([x], axes) = (call.first(), axes(call.signature)?);
    let count: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
    let sum = call.reshape(&call.sum(x.shape(), &axes, call.load(x))?, call.shape())?;
    call.finish(call.load(&sum) / call.scalar(sum.dtype, count))
}

fn variance(call: &Call<'_>) -> Result<Vec<Val>> {
    let ([x], axes) = (call.first(), axes(call.signature)?);
    let count: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
    let mut distance = call.load(x);
    // The second pass takes out the rounding error of the first mean, which may dwarf the spread.
    for _ in 0..2 {
        let sum = call.sum(x.shape(), &axes, distance)?;
        let mean = call.store(sum.dtype, sum.shape(), call.raw(&sum) / distance.scalar(count))?;
        distance = distance - call.raw(&mean);
    }
    let squares = call.reshape(&call.sum(x.shape(), &axes, distance.square())?, call.shape())?;
    let freedom = (count as f64 - call.signature.float("ddof")?).max(0.0);
    call.finish(call.raw(&squares) / distance.scalar(freedom))
}

fn search_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let x = signature.inputs[0];
    let axes: Vec<usize> = match signature.attr("axis") {
        Some(_) => vec![signature.axis(x.rank())?],
        None => (0..x.rank()).collect(),
    };
    signature.expect_i32_positions(axes.iter().map(|&axis| x.shape[axis]).product())?;
    expect_elements(signature, &axes)?;
    reduced(signature, DType::I32, &axes)
}

/// The input and the axis to work along. Without `axis`, the input is flattened.
pub(super) fn along_axis(call: &Call<'_>) -> Result<(Val, usize)> {
    let [x] = call.first();
    match call.signature.attr("axis") {
        Some(_) => Ok((x.clone(), call.signature.axis(x.rank())?)),
        None => Ok((call.reshape(x, &[x.len()])?, 0)),
    }
}

fn search_form(call: &Call<'_>) -> Result<Offer> {
    let (rows, axis) = along_axis(call)?;
    let mut shape = Shape::from_slice(rows.shape());
    shape.remove(axis);
    let attrs = vec![("axis", Attr::Int(axis as i64))];
    Ok(Offer { inputs: vec![rows], attrs, outputs: vec![Type { dtype: DType::I32, shape }] })
}

fn search(call: &Call<'_>, reducer: Reducer) -> Result<Vec<Val>> {
    let (rows, axis) = along_axis(call)?;
    let value = ordered(call.load(&rows));
    let best = call.reduce(reducer, value.dtype, rows.shape(), &[axis], value)?;
    // With a NaN in the row the best is NaN, which nothing equals.
    let wins = value.eq(call.load(&best)) | value.ne(value);
    let position = wins.select(call.index(DType::I32, axis), f64::from(i32::MAX));
    let found = call.reduce(Reducer::Min, DType::I32, rows.shape(), &[axis], position)?;
    Ok(vec![call.reshape(&found, call.shape())?])
}

fn dot_shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let [a, b] = signature.data()?;
    if a.rank() != 1 || a.shape != b.shape {
        let (a, b) = (&a.shape, &b.shape);
        return Err(signature.shape_error(format!(
            "it takes two vectors of one length, not {a:?} and {b:?}; see `matmul`"
        )));
    }
    Ok(vec![Type::new(a.dtype, &[])])
}

fn dot(call: &Call<'_>) -> Result<Vec<Val>> {
    let [a, b] = call.first();
    let sum = call.reduce(Reducer::Sum, a.dtype, a.shape(), &[0], call.load(a) * call.load(b))?;
    Ok(vec![sum.without_axes(&[0])])
}
