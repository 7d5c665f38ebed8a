//! `gather` and `update`. StableHLO clamps or skips a bad index, so each is checked here.

use registry_core::{DType, Faults, UpdateMode};

use super::expr::Operand;
use super::module::Word;
use super::scatter::scatter;
use super::value::Value;
use super::view::index_type;

/// Each index counted from the start, or `extent` if it is out of range, which raises the fault.
fn checked(indices: Value<'_>, extent: usize) -> Value<'_> {
    let given = indices.convert(DType::I64);
    let (zero, end) = (given.int(0), given.int(extent as i64));
    let place = given.compare("LT", zero).select(given + end, given);
    let ok = place.compare("GE", zero) & place.compare("LT", end);
    indices.module.require(ok, Faults::INDEX_OUT_OF_RANGE);
    ok.select(place, end).convert(index_type(extent))
}

pub fn gather<'m>(data: Value<'m>, indices: Value<'m>, axis: usize) -> Value<'m> {
    let extent = data.shape()[axis];
    let places = checked(indices, extent);
    let taken = data.take(axis, places);
    let ok = places.compare("LT", places.int(extent as i64));
    ok.broadcast(&taken.shape(), &[axis]).select(taken, taken.int(0))
}

/// The values of an update.
fn written(mut values: Operand<'_>, mode: UpdateMode) -> Value<'_> {
    if mode == UpdateMode::Add { values.opaque() } else { values.value }
}

pub fn update_indices<'m>(inputs: &[Operand<'m>], mode: UpdateMode, axis: usize) -> Value<'m> {
    let (target, values) = (inputs[0].value, written(inputs[1], mode));
    scatter(target, checked(inputs[2].value, target.shape()[axis]), values, axis, mode)
}

pub fn update_region<'m>(
    inputs: &[Operand<'m>],
    mode: UpdateMode,
    start: &[usize],
    dynamic: &[usize],
) -> Value<'m> {
    let (target, values) = (inputs[0].value, written(inputs[1], mode));
    let (module, whole, part) = (target.module, target.shape(), values.shape());
    let fits = |axis: usize| {
        let fixed = if dynamic.contains(&axis) { 0 } else { start[axis] };
        part[axis].saturating_add(fixed) <= whole[axis]
    };
    if !(0..whole.len()).all(fits) {
        module.require(module.bits(DType::Bool, 0), Faults::INDEX_OUT_OF_RANGE);
        return target;
    }
    let coordinate = |&start: &usize| match start {
        0 => module.bits(DType::I64, 0),
        _ => module.word(Word::Fixed(start as u64)),
    };
    let mut corner: Vec<_> = start.iter().map(coordinate).collect();
    for (&axis, shift) in dynamic.iter().zip(&inputs[2..]) {
        corner[axis] = corner[axis] + shift.value.convert(DType::I64);
    }
    let inside = dynamic.iter().map(|&axis| {
        let (at, last) = (corner[axis], (whole[axis] - part[axis]) as i64);
        at.compare("GE", at.int(0)) & at.compare("LE", at.int(last))
    });
    let inside = inside.reduce(|a, b| a & b);

    let old = || if part == whole { target } else { target.dynamic_slice(&corner, &part) };
    let mut new = match mode {
        UpdateMode::Add => Operand { value: old(), ..inputs[0] }.opaque() + values,
        UpdateMode::Set => values,
    };
    if let Some(inside) = inside {
        module.require(inside, Faults::INDEX_OUT_OF_RANGE);
        new = inside.select(new, old());
    }
    if part == whole { new } else { target.overwrite(&corner, new) }
}
