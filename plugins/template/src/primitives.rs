//! The four primitives, as `registry_core::Primitive` defines them. Each returns the faults it met.
//!
//! The host has checked every shape and dtype. Only indices, which are data, can be wrong.

use std::collections::BTreeMap;

use registry_core::expr::{self, Binary};
use registry_core::{Faults, Place, Reducer, UpdateMode};

use crate::buffer::{View, advance, dtype, for_each_index, get, get_integer, set};
use crate::expression::Program;

pub fn map(program: &Program, inputs: &[View], scalars: &[u64], output: &View) -> Faults {
    let mut evaluator = program.bind(inputs, scalars);
    for_each_index(output.shape(), |index| set(output, index, evaluator.at(index)));
    evaluator.faults
}

pub fn reduce(
    program: &Program,
    reducer: Reducer,
    inputs: &[View],
    scalars: &[u64],
    output: &View,
) -> Faults {
    let (shape, total_type) = (inputs[0].shape(), program.result_type());
    let count = shape[output.shape().len()..].iter().product();
    let combine = |a, b| reducer.binary().apply(total_type, a, b);
    let mut evaluator = program.bind(inputs, scalars);
    // The combined axes come last, so each total takes the next `count` elements.
    let mut source = vec![0; shape.len()];
    let mut next = || {
        let value = evaluator.at(&source);
        advance(&mut source, shape);
        value
    };
    for_each_index(output.shape(), |index| {
        let total = pairwise(count, &mut next, &combine);
        set(output, index, expr::cast(total_type, dtype(output), total));
    });
    evaluator.faults
}

/// Combines `count` values as a balanced tree, which keeps a long float sum accurate.
fn pairwise(
    count: usize,
    next: &mut impl FnMut() -> u64,
    combine: &impl Fn(u64, u64) -> u64,
) -> u64 {
    if count <= 1 {
        return next();
    }
    let first_half = pairwise(count / 2, next, combine);
    combine(first_half, pairwise(count - count / 2, next, combine))
}

pub fn gather(axis: usize, inputs: &[View], output: &View) -> Faults {
    let (data, indices) = (&inputs[0], &inputs[1]);
    let mut faults = Faults::default();
    let mut source = vec![0; data.shape().len()];
    for_each_index(output.shape(), |index| {
        match look_up(indices, index[axis], data.shape()[axis]) {
            Some(at) => {
                source.copy_from_slice(index);
                source[axis] = at;
                set(output, index, get(data, &source));
            }
            None => {
                faults = Faults::INDEX_OUT_OF_RANGE;
                set(output, index, 0);
            }
        }
    });
    faults
}

/// The output shares the target's buffer, so it already holds whatever isn't written.
pub fn update(mode: UpdateMode, place: &Place, inputs: &[View], output: &View) -> Faults {
    let values = &inputs[1];
    let add = |a, b| Binary::Add.apply(dtype(output), a, b);
    let store = |to: &[usize], value| match mode {
        UpdateMode::Set => set(output, to, value),
        UpdateMode::Add => set(output, to, add(get(output, to), value)),
    };
    let mut faults = Faults::default();
    let mut target = vec![0; output.shape().len()];
    match place {
        Place::Region { start, dynamic } => {
            let Some(corner) = corner(start, dynamic, inputs) else {
                return Faults::INDEX_OUT_OF_RANGE;
            };
            for_each_index(values.shape(), |index| {
                for (axis, at) in target.iter_mut().enumerate() {
                    *at = corner[axis] + index[axis];
                }
                store(&target, get(values, index));
            });
        }
        &Place::Indices { axis } => {
            // The positions that name each place. Adding their values one after another would make
            // a long sum inaccurate.
            let mut places = BTreeMap::<usize, Vec<usize>>::new();
            for position in 0..values.shape()[axis] {
                match look_up(&inputs[2], position, output.shape()[axis]) {
                    Some(at) => places.entry(at).or_default().push(position),
                    None => faults = Faults::INDEX_OUT_OF_RANGE,
                }
            }
            let mut others = values.shape().to_vec();
            others[axis] = 1;
            for_each_index(&others, |index| {
                target.copy_from_slice(index);
                for (&at, positions) in &places {
                    // Of equal indices, the last one sets the value.
                    let first = if mode == UpdateMode::Set { positions.len() - 1 } else { 0 };
                    let mut taken = first;
                    let mut next = || {
                        target[axis] = positions[taken];
                        taken += 1;
                        get(values, &target)
                    };
                    let value = pairwise(positions.len() - first, &mut next, &add);
                    target[axis] = at;
                    store(&target, value);
                }
            });
        }
    }
    faults
}

/// `indices[position]` as a place on an axis of `extent`, if it is in range.
fn look_up(indices: &View, position: usize, extent: usize) -> Option<usize> {
    let index = get_integer(indices, &[position]);
    let index = if index < 0 { index + extent as i64 } else { index };
    usize::try_from(index).ok().filter(|&index| index < extent)
}

/// Where a region starts once its run-time moves are added, if all of it is inside the target.
fn corner(start: &[usize], dynamic: &[usize], inputs: &[View]) -> Option<Vec<usize>> {
    let mut corner: Vec<i128> = start.iter().map(|&at| at as i128).collect();
    for (&axis, shift) in dynamic.iter().zip(&inputs[2..]) {
        corner[axis] += i128::from(get_integer(shift, &[]));
    }
    let (target, values) = (inputs[0].shape(), inputs[1].shape());
    let inside = |(axis, at): (usize, i128)| {
        let room = target[axis].checked_sub(values[axis])?;
        usize::try_from(at).ok().filter(|&at| at <= room)
    };
    corner.into_iter().enumerate().map(inside).collect()
}
