//! Ops that write values into a target at indices.

use registry_core::expr::Binary;
use registry_core::{DType, Place, UpdateMode};

use super::elementwise::ordered;
use super::indexing::{flat, flat_positions, index_risk, picked, with_axis};
use super::sort::least;
use super::{Attribute, Call, Form, Op, Signature, Types};
use crate::program::Val;
use crate::{Result, Type};

const AXIS: Attribute = Attribute::new("axis", "0");
const REDUCTIONS: &[&str] = &["none", "add", "mul", "max", "min"];
const BASE: Op = Op {
    inputs: &["target", "indices", "values"],
    sample: "8x64 i32:4 4x64",
    form: Form::Never,
    risk: index_risk,
    ..Op::BASE
};

pub(super) const OPS: &[Op] = &[
    Op {
        name: "scatter_add",
        summary: "`target` with `values` added where `gather` would have read them, repeats included. If all \
                  three have as many axes, it is PyTorch's `scatter_add` instead.",
        attributes: &[AXIS],
        types: Types::Numbers,
        shape,
        decompose: |call| scatter(call, "add"),
        ..BASE
    },
    Op {
        name: "scatter",
        summary: "`target` with `values` written where `scatter_add` would add them; of equal indices the \
                  last wins. A `reduction` of `add`, `mul`, `max` or `min` combines them all with the \
                  target's element instead.",
        attributes: &[AXIS, Attribute::new("reduction", "none")],
        types: Types::All,
        shape: |signature| {
            if signature.choice("reduction", REDUCTIONS)? != "none" {
                signature.expect_i32_positions(signature.inputs[1].len())?;
            }
            shape(signature)
        },
        decompose: |call| scatter(call, call.signature.choice("reduction", REDUCTIONS)?),
        ..BASE
    },
];

/// Whether each element of the values has an index of its own, as in PyTorch.
fn is_by_element(signature: &Signature<'_>) -> bool {
    let rank = signature.inputs[0].rank();
    rank > 1 && signature.inputs.iter().all(|input| input.rank() == rank)
}

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let (target, indices, values) = (signature.inputs[0], signature.inputs[1], signature.inputs[2]);
    let (picked, axis) = (picked(signature)?, signature.axis(target.rank())?);
    signature.shared_dtype(&[target, values])?;
    let within = |other: usize| {
        let extent = indices.shape[other];
        extent <= values.shape[other] && (other == axis || extent <= target.shape[other])
    };
    if !is_by_element(signature) {
        signature.expect_broadcast(values, &picked.shape)?;
    } else if !(0..target.rank()).all(within) {
        let (indices, values, target) = (&indices.shape, &values.shape, &target.shape);
        return Err(signature.shape_error(format!(
            "indices {indices:?} must fit within values {values:?} and the target {target:?}"
        )));
    }
    Ok(vec![target.clone()])
}

fn scatter(call: &Call<'_>, reduction: &str) -> Result<Vec<Val>> {
    let [target, indices, values] = call.first();
    let axis = call.signature.axis(target.rank())?;
    if indices.is_empty() {
        return Ok(vec![target.clone()]);
    }
    let (into, indices, values, axis) = if is_by_element(call.signature) {
        let positions = flat_positions(call, target.shape(), indices, axis)?;
        let values = (0..values.rank())
            .fold(values.clone(), |values, axis| values.narrow(axis, 0, indices.shape()[axis]));
        (flat(call, target)?, positions, flat(call, &values)?, 0)
    } else {
        let values = call.broadcast(values, &with_axis(target.shape(), axis, indices.shape()))?;
        let values = call.reshape(&values, &with_axis(target.shape(), axis, &[indices.len()]))?;
        (target.clone(), indices.clone(), values, axis)
    };
    let (indices, place) = (flat(call, &indices)?, Place::Indices { axis });
    let written = match reduction {
        "none" => call.update(UpdateMode::Set, place, &into, &values, &[indices])?,
        "add" => {
            let wide = ordered(call.load(&into)).dtype;
            let (into, values) = (call.cast(&into, wide)?, call.cast(&values, wide)?);
            call.update(UpdateMode::Add, place, &into, &values, &[indices])?
        }
        "mul" => combine(call, Binary::Mul, &into, &indices, &values, axis)?,
        "max" => combine(call, Binary::Max, &into, &indices, &values, axis)?,
        _ => combine(call, Binary::Min, &into, &indices, &values, axis)?,
    };
    Ok(vec![call.reshape(&call.cast(&written, target.dtype)?, target.shape())?])
}

/// Scatters with a function that `update` lacks. The entries are sorted by index, and a segmented scan
/// leaves each index's total in its last entry, which is the one that `update` keeps.
fn combine(
    call: &Call<'_>,
    function: Binary,
    target: &Val,
    indices: &Val,
    values: &Val,
    axis: usize,
) -> Result<Val> {
    let (count, extent, index) = (indices.len(), target.shape()[axis], call.raw(indices));
    let index = if extent > i32::MAX as usize { index.cast(DType::I64) } else { index };
    // An index out of range stays so, and the gather from the target reports it.
    let from_end = index.lt(0.0) & (index + index.scalar(extent)).ge(0.0);
    let from_front = from_end.select(index + index.scalar(extent), index);
    let indices = call.store(index.dtype, &[count], from_front)?;
    let order = flat(call, &least(call, &indices.insert_axis(1), count)?)?;
    let indices = call.gather(&indices, &order, 0)?;
    let spread = (axis + 1..target.rank()).fold(indices.clone(), |spread, _| spread.insert_axis(1));

    let wide = ordered(call.load(target)).dtype;
    let mut totals = call.cast(&call.gather(values, &order, axis)?, wide)?;
    for distance in (0..count.next_power_of_two().ilog2()).map(|level| 1 << level) {
        let [earlier, later] =
            [0, distance].map(|start| totals.narrow(axis, start, count - distance));
        let [first, second] =
            [0, distance].map(|start| call.raw(&spread.narrow(0, start, count - distance)));
        let joined = call.raw(&earlier).binary(function, call.raw(&later));
        let next =
            call.store(wide, later.shape(), first.eq(second).select(joined, call.raw(&later)))?;
        let mut corner = vec![0; target.rank()];
        corner[axis] = distance;
        totals = call.paste(&totals, &next, corner)?;
    }
    let old = call.raw(&call.gather(target, &indices, axis)?).cast(wide);
    let new = call.store(target.dtype, totals.shape(), old.binary(function, call.raw(&totals)))?;
    call.update(UpdateMode::Set, Place::Indices { axis }, target, &new, &[indices])
}
