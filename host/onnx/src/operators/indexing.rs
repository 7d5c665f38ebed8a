//! Operators that read or write at positions that are data.

use registry_core::DType;
use registry_runtime::Tensor;

use super::tensors::{
    along, axis_of, count, length, moved, part, picked, positions, unsqueezed, widened,
};
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::{Result, invalid, unsupported};

const REDUCTION: &str = "axis reduction=none|add|mul|max|min|mean";

pub(super) const OPERATORS: &[Operator] = &[
    operator("Gather", "axis", |c| {
        c.give(op!("gather", c.tensor(0)?, c.tensor(1)?; axis = c.axis(0)?))
    })
    .exact(),
    operator("GatherElements", "axis", |c| {
        let (flat, at) = by_element(c)?;
        c.give(flat.gather(&at, 0)?)
    })
    .exact(),
    operator("GatherND", "batch_dims", |c| {
        let (slices, at) = by_tuple(c, length(c.int("batch_dims", 0)?)?)?;
        c.give(slices.gather(&at, 0)?)
    })
    .exact(),
    operator("Scatter", "axis", |c| scatter(c, by_element(c)?)).exact(),
    operator("ScatterElements", REDUCTION, |c| scatter(c, by_element(c)?)).exact(),
    operator("ScatterND", REDUCTION, |c| scatter(c, by_tuple(c, 0)?)).exact(),
    operator("TensorScatter", "axis mode=linear|circular", tensor_scatter).exact(),
    operator("OneHot", "axis", one_hot).exact(),
    operator("ReverseSequence", "batch_axis time_axis", reverse_sequence).exact(),
];

/// `indices` as `i32` in `0..len`. One that is out of range makes reads of the result fail.
pub(super) fn checked(indices: &Tensor, len: usize) -> Result<Tensor> {
    Ok(positions(indices.device(), len, 0, 1)?.gather(indices, 0)?)
}

fn expect_i32_positions(shape: &[usize]) -> Result<()> {
    match i32::try_from(count(shape)) {
        Ok(_) => Ok(()),
        Err(_) => unsupported(format!("{shape:?} has more positions than i32 counts")),
    }
}

/// The flattened data, and the position there of each index when it replaces its own on `axis`.
fn by_element(c: &Call<'_>) -> Result<(Tensor, Tensor)> {
    let (x, indices, axis) = (c.tensor(0)?, c.tensor(1)?, c.axis(0)?);
    let (shape, rank) = (x.shape(), x.shape().len());
    if indices.shape().len() != rank
        || (0..rank).any(|at| at != axis && indices.shape()[at] > shape[at])
    {
        return invalid(format!("the indices {:?} don't fit within {shape:?}", indices.shape()));
    }
    expect_i32_positions(shape)?;
    let mut flat = op!("mul", checked(&indices, shape[axis])?, count(&shape[axis + 1..]));
    for other in (0..rank).filter(|&other| other != axis) {
        let own = positions(c.device(), indices.shape()[other], other, rank)?;
        flat = map!("a + b * c", flat, own, count(&shape[other + 1..]));
    }
    Ok((x.reshape([x.len()])?, flat))
}

/// The data with the indexed axes made one, and the position on that of each tuple of indices.
fn by_tuple(c: &Call<'_>, batch: usize) -> Result<(Tensor, Tensor)> {
    let (x, indices) = (c.tensor(0)?, c.tensor(1)?);
    let fits = |&(&width, outer): &(&usize, &[usize])| {
        batch + width <= x.shape().len() && outer.get(..batch) == Some(&x.shape()[..batch])
    };
    let Some((&width, outer)) = indices.shape().split_last().filter(fits) else {
        return invalid(format!("the indices {:?} don't suit {:?}", indices.shape(), x.shape()));
    };
    let (indexed, slice) = x.shape().split_at(batch + width);
    expect_i32_positions(indexed)?;
    let mut flat = c.device().zeros(DType::I32, outer)?;
    for (axis, &len) in indexed.iter().enumerate() {
        let own = match axis.checked_sub(batch) {
            Some(entry) => checked(&picked(&indices, outer.len(), entry)?, len)?,
            None => positions(c.device(), len, axis, outer.len())?,
        };
        flat = map!("a * b + c", flat, len, own);
    }
    Ok((x.reshape([&[count(indexed)], slice].concat())?, flat))
}

fn scatter(c: &Call<'_>, (target, at): (Tensor, Tensor)) -> Outputs {
    let (element, reduction, slice) =
        (c.element(0)?, c.text("reduction", "none")?, &target.shape()[1..]);
    if c.shape(2)? != [at.shape(), slice].concat() {
        return invalid(format!(
            "the updates {:?} don't suit the indices {:?}",
            c.shape(2)?,
            c.shape(1)?
        ));
    }
    let is_stand_in =
        element == ElementType::U64 || (element == ElementType::I64 && !c.has(DType::I64));
    if is_stand_in && reduction != "none" {
        return unsupported(format!(
            "the reduction `{reduction}` is not supported for {element} here"
        ));
    }
    let (updates, at) =
        (c.tensor(2)?.reshape([&[at.len()], slice].concat())?, at.reshape([at.len()])?);
    let result = match reduction {
        "mean" => {
            let wide = |x: &Tensor| {
                if element.is_float() { widened(x.clone()) } else { Ok(x.cast(DType::I64)?) }
            };
            let sums = op!("scatter_add", wide(&target)?, at, wide(&updates)?);
            let ones = |len: usize| c.device().full(sums.dtype(), [len], 1.0);
            let counts = op!("scatter_add", ones(target.shape()[0])?, at, ones(at.len())?);
            op!(
                if element.is_float() { "div" } else { "floor_divide" },
                sums,
                along(&counts, 0, slice.len() + 1)?
            )
        }
        _ => op!("scatter", target, at, updates; reduction = reduction),
    };
    Ok(vec![super::narrowed(element, result.cast(target.dtype())?.reshape(c.shape(0)?)?)?])
}

fn tensor_scatter(c: &Call<'_>) -> Outputs {
    let (cache, update, axis) = (c.tensor(0)?, c.tensor(1)?, c.axis(-2)?);
    if axis == 0 || update.shape().len() != cache.shape().len() {
        return invalid(format!(
            "{:?} can't update axis {axis} of {:?}",
            update.shape(),
            cache.shape()
        ));
    }
    let (batch, room, steps) = (cache.shape()[0], cache.shape()[axis], update.shape()[axis]);
    let starts = c
        .maybe(2)?
        .map_or_else(|| c.device().zeros(DType::I32, [batch]), Ok)?
        .reshape([batch, 1])?;
    let at = starts.add(&positions(c.device(), steps, 1, 2)?.cast(starts.dtype())?)?;
    let at = if c.text("mode", "linear")? == "circular" { op!("remainder", at, room) } else { at };
    expect_i32_positions(&[batch, room])?;
    let at = map!("a + b * c", checked(&at, room)?, positions(c.device(), batch, 0, 2)?, room);
    let (cache, update) = (moved(&cache, axis, 1)?, moved(&update, axis, 1)?);
    let rows = |x: &Tensor| x.reshape([count(&x.shape()[..2]), count(&x.shape()[2..])]);
    let written =
        op!("scatter", rows(&cache)?, at.reshape([at.len()])?, rows(&update)?; reduction = "none");
    c.give(moved(&written.reshape(cache.shape())?, 1, axis)?)
}

fn one_hot(c: &Call<'_>) -> Outputs {
    let (indices, values, depth) =
        (c.tensor(0)?, c.tensor(2)?.reshape([2])?, length(c.number(1)? as i64)?);
    let (rank, dtype) = (indices.shape().len() + 1, c.held(ElementType::I64)?);
    let axis = axis_of(c.int("axis", -1)?, rank)?;
    let indices = map!("where(a < 0, a + b, a)", unsqueezed(&indices, axis)?.cast(dtype)?, depth);
    let hot = indices.equal(&positions(c.device(), depth, axis, rank)?.cast(dtype)?)?;
    c.give_as(c.element(2)?, hot.select(&part(&values, 0, 1, 1)?, &part(&values, 0, 0, 1)?)?)
}

fn reverse_sequence(c: &Call<'_>) -> Outputs {
    let (x, rank) = (c.tensor(0)?, c.shape(0)?.len());
    let (batch, time) =
        (axis_of(c.int("batch_axis", 1)?, rank)?, axis_of(c.int("time_axis", 0)?, rank)?);
    let lengths = along(&c.tensor(1)?, batch, rank)?;
    let steps = positions(c.device(), x.shape()[time], time, rank)?.cast(lengths.dtype())?;
    let from = map!("where(a < b, b - 1 - a, a)", steps, lengths).broadcast_to(x.shape())?;
    c.give(op!("take_along_axis", x, from; axis = time))
}
