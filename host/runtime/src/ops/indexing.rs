//! Ops that read or write at positions that the caller gives.

use registry_core::{Faults, Place, UpdateMode};

use super::{Attribute, Call, Offer, Op, Types};
use crate::Result;
use crate::program::Val;
use crate::tensor::layout::Layout;

const BASE: Op = Op { types: Types::All, offer: Offer::Itself, ..Op::BASE };
const AXES: Attribute = Attribute::bare("axes");
const START: Attribute = Attribute::bare("start").or_tensor();
const AXIS: &[Attribute] = &[Attribute::new("axis", "0")];

pub(super) const OPS: &[Op] = &[
    Op {
        name: "slice",
        summary: "`x[start:stop:step]` as NumPy clamps it, with one entry of each list for each of `axes`, \
                  which default to the first ones. With a tensor as `start` it takes `length` elements of \
                  one axis, and going past the end is an error.",
        attributes: &[
            AXES,
            START,
            Attribute::bare("stop"),
            Attribute::bare("step"),
            Attribute::bare("length"),
        ],
        sample: "8x64 start=1 stop=5",
        build: slice,
        ..BASE
    },
    Op {
        name: "update_slice",
        summary: "`target` with `values` written from `start`, which has an entry for each of `axes` and \
                  counts from the end if negative. A tensor as `start` is for one axis, and can't be \
                  negative. Going past the end is an error.",
        inputs: &["target", "values"],
        attributes: &[AXES, START],
        sample: "8x64 2x64 start=1",
        build: update_slice,
        ..BASE
    },
    Op {
        name: "gather",
        aliases: &["take"],
        summary: "Picks along `axis` by `indices` of any shape, as NumPy's `take`. Negative indices count from \
                  the end; one out of range is an error at the next read.",
        inputs: &["data", "indices"],
        attributes: AXIS,
        sample: "8x64 i32:4",
        build: gather,
        ..BASE
    },
    Op {
        name: "scatter_add",
        summary: "`target` with `values` added where `gather` would have read them, repeats included. If all \
                  three have as many axes, it is PyTorch's `scatter_add` instead.",
        inputs: &["target", "indices", "values"],
        attributes: AXIS,
        types: Types::Numbers,
        sample: "8x64 i32:4 4x64",
        build: scatter_add,
        ..BASE
    },
];

/// The axes that the lists among `names` apply to.
fn listed_axes(call: &Call<'_>, x: &Val, names: &[&str]) -> Result<Vec<usize>> {
    let mut lengths = Vec::new();
    for &name in names.iter().filter(|name| call.attr(name).is_some()) {
        lengths.push((name, if call.tensor(name).is_some() { 1 } else { call.ints(name)?.len() }));
    }
    let axes = match call.attr("axes") {
        Some(_) => call.axes(x.rank())?,
        None => (0..lengths.first().map_or(0, |first| first.1)).collect(),
    };
    if axes.len() > x.rank() {
        return Err(call.shape_error(format!(
            "{} axes are more than {:?} has",
            axes.len(),
            x.shape()
        )));
    }
    match lengths.iter().find(|(_, length)| *length != axes.len()) {
        Some((name, length)) => {
            Err(call
                .argument_error(format!("`{name}` has {length} entries for {} axes", axes.len())))
        }
        None => Ok(axes),
    }
}

/// The first index and the count of Python's `start:stop:step` on `len` elements.
fn clamp_range(len: usize, start: Option<i64>, stop: Option<i64>, step: i64) -> (usize, usize) {
    let len = len as i64;
    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let clamp = |index: i64| (if index < 0 { index + len } else { index }).clamp(low, high);
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let (start, stop) = (start.map_or(from, clamp), stop.map_or(to, clamp));
    let distance = ((stop - start) * step.signum()).max(0) as u64;
    (start.max(0) as usize, distance.div_ceil(step.unsigned_abs()) as usize)
}

fn slice(call: &Call<'_>) -> Result<Vec<Val>> {
    let x = &call.inputs[0];
    let axes = listed_axes(call, x, &["start", "stop", "step", "length"])?;
    let has = |name| call.attr(name).is_some();
    if has("length") || call.tensor("start").is_some() {
        if has("stop") || has("step") || axes.len() != 1 {
            return Err(call.argument_error(
                "`length`, or a tensor as `start`, is for one axis with no `stop` or `step`",
            ));
        }
        return Ok(vec![window(call, x, axes[0])?]);
    }
    let entry = |name, position: usize| {
        has(name).then(|| call.ints(name).map(|list| list[position])).transpose()
    };
    let mut layout = x.layout.clone();
    for (position, &axis) in axes.iter().enumerate() {
        let step = entry("step", position)?.unwrap_or(1);
        if step == 0 {
            return Err(call.argument_error("`step` can't be 0"));
        }
        let (start, len) =
            clamp_range(x.shape()[axis], entry("start", position)?, entry("stop", position)?, step);
        layout = layout.narrow(axis, start, len, step as isize);
    }
    Ok(vec![x.with(layout)])
}

/// `length` elements of `axis` from `start`.
fn window(call: &Call<'_>, x: &Val, axis: usize) -> Result<Val> {
    let length = call.at_least("length", 0)?;
    let fixed = if call.tensor("start").is_none() && call.attr("start").is_some() {
        call.at_least("start", 0)?
    } else {
        0
    };
    let Some(room) = x.shape()[axis].checked_sub(length).filter(|&room| fixed <= room) else {
        return Err(call.shape_error(format!(
            "{length} elements from {fixed} don't fit axis {axis} of {:?}",
            x.shape()
        )));
    };
    let Some(start) = call.tensor("start") else { return Ok(x.narrow(axis, fixed, length)) };
    let dtype = Call::index_type(x.shape()[axis]);
    let indices =
        call.bounded(call.indices("start", start)?, room).cast(dtype) + call.index(dtype, 0);
    call.gather(x, &call.store(dtype, &[length], indices)?, axis)
}

fn update_slice(call: &Call<'_>) -> Result<Vec<Val>> {
    let [target, values] = call.data()?;
    let axes = listed_axes(call, target, &["start"])?;
    let moving =
        call.tensor("start").map(|start| call.indices("start", start).cloned()).transpose()?;
    let mut start = vec![0; target.rank()];
    if moving.is_none() {
        for (&axis, from) in axes.iter().zip(call.ints("start")?) {
            start[axis] = if from < 0 { from + target.shape()[axis] as i64 } else { from };
        }
    }
    let fits = |axis: usize| {
        usize::try_from(start[axis])
            .ok()
            .filter(|from| from + values.shape()[axis] <= target.shape()[axis])
    };
    let corner = (values.rank() == target.rank())
        .then(|| (0..target.rank()).map(fits).collect::<Option<Vec<_>>>());
    let Some(corner) = corner.flatten() else {
        let (values, target) = (values.shape(), target.shape());
        return Err(call.shape_error(format!(
            "values {values:?} at {start:?} don't fit the target {target:?}"
        )));
    };
    let place =
        Place::Region { start: corner, dynamic: if moving.is_some() { axes } else { Vec::new() } };
    Ok(vec![call.update(UpdateMode::Set, place, target, values, moving.as_slice())?])
}

/// The shape of what `indices` pick along `axis`, and the same with those indices flattened.
fn picked_shapes(data: &Val, indices: &Val, axis: usize) -> [Vec<usize>; 2] {
    [indices.shape(), &[indices.len()]]
        .map(|middle| [&data.shape()[..axis], middle, &data.shape()[axis + 1..]].concat())
}

fn flat(call: &Call<'_>, val: &Val) -> Result<Val> {
    call.reshape(val, &[val.len()])
}

fn gather(call: &Call<'_>) -> Result<Vec<Val>> {
    let (data, indices) = (&call.inputs[0], call.indices("indices", &call.inputs[1])?);
    let axis = call.axis(data.rank())?;
    let [shape, _] = picked_shapes(data, indices, axis);
    Ok(vec![call.gather(data, &flat(call, indices)?, axis)?.with(Layout::contiguous(&shape))])
}

fn scatter_add(call: &Call<'_>) -> Result<Vec<Val>> {
    let (target, indices, values) =
        (&call.inputs[0], call.indices("indices", &call.inputs[1])?, &call.inputs[2]);
    let wide = call.shared_dtype([target, values])?.widened();
    let axis = call.axis(target.rank())?;
    let by_element =
        target.rank() > 1 && indices.rank() == target.rank() && values.rank() == target.rank();
    let (into, indices, values, axis) = if by_element {
        let positions = flat_positions(call, target, indices, values, axis)?;
        let values = (0..values.rank())
            .fold(values.clone(), |values, axis| values.narrow(axis, 0, indices.shape()[axis]));
        (flat(call, target)?, positions, flat(call, &values)?, 0)
    } else {
        let [shape, flattened] = picked_shapes(target, indices, axis);
        (
            target.clone(),
            indices.clone(),
            call.reshape(&call.broadcast(values, &shape)?, &flattened)?,
            axis,
        )
    };
    let (into, values) = (call.cast(&into, wide)?, call.cast(&values, wide)?);
    let sums = call.update(
        UpdateMode::Add,
        Place::Indices { axis },
        &into,
        &values,
        &[flat(call, &indices)?],
    )?;
    Ok(vec![call.reshape(&call.cast(&sums, target.dtype)?, target.shape())?])
}

/// Where each element goes in the flattened target, when its index replaces its coordinate on `axis`.
fn flat_positions(
    call: &Call<'_>,
    target: &Val,
    indices: &Val,
    values: &Val,
    axis: usize,
) -> Result<Val> {
    let within = |other: usize| {
        let extent = indices.shape()[other];
        extent <= values.shape()[other] && (other == axis || extent <= target.shape()[other])
    };
    if !(0..target.rank()).all(within) {
        let (indices, values, target) = (indices.shape(), values.shape(), target.shape());
        return Err(call.shape_error(format!(
            "indices {indices:?} must fit within values {values:?} and the target {target:?}"
        )));
    }
    let (dtype, index) = (Call::index_type(target.len()), call.raw(indices));
    let extent = index.scalar(target.shape()[axis]);
    let index = index.lt(0.0).select(index + extent, index);
    let (inside, strides) =
        (index.ge(0.0) & index.lt(extent), Layout::contiguous(target.shape()).strides);
    let position = (0..target.rank()).fold(call.constant(dtype, 0.0), |position, other| {
        let coordinate = if other == axis { index.cast(dtype) } else { call.index(dtype, other) };
        position + coordinate * position.scalar(strides[other] as usize)
    });
    let position = inside.select(position, position.scalar(target.len()));
    call.store(dtype, indices.shape(), position.require(inside, Faults::INDEX_OUT_OF_RANGE))
}
