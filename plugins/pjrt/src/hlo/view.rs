//! Strided views of flat buffers.

use registry_core::{DType, OperandSpec};

use super::module::Word;
use super::value::Value;

/// An axis along which a view moves, forwards.
#[derive(Clone, Copy)]
struct Step {
    axis: usize,
    extent: usize,
    stride: usize,
}

/// The narrowest type that can index `len` elements, and the place just past them.
pub fn index_type(len: usize) -> DType {
    if len < i32::MAX as usize { DType::I32 } else { DType::I64 }
}

/// How many elements from the start of its buffer a view needs.
pub fn reach(view: &OperandSpec) -> usize {
    let axes = view.shape.iter().zip(&view.strides);
    let forwards =
        axes.map(|(&extent, &stride)| extent.saturating_sub(1) * stride.max(0).unsigned_abs());
    view.offset + forwards.sum::<usize>() + 1
}

/// Whether the axes of a view from `first` on move through its buffer as one axis would.
pub fn is_one_run(view: &OperandSpec, first: usize) -> bool {
    let axes = view.shape.iter().zip(&view.strides).skip(first).filter(|(extent, _)| **extent > 1);
    let mut pairs = axes.clone().zip(axes.skip(1));
    pairs.all(|((_, &outer), (&extent, &inner))| outer == inner * extent as isize)
}

/// The elements of `flat` that `view` names, in its shape.
pub fn load<'m>(flat: Value<'m>, view: &OperandSpec) -> Value<'m> {
    let moving: Vec<_> = (0..view.shape.len())
        .filter(|&axis| view.shape[axis] > 1 && view.strides[axis] != 0)
        .collect();
    let mut steps: Vec<_> = moving
        .iter()
        .map(|&axis| Step {
            axis,
            extent: view.shape[axis],
            stride: view.strides[axis].unsigned_abs(),
        })
        .collect();
    steps.sort_by_key(|step| std::cmp::Reverse(step.stride));
    let backwards = |step: &Step| view.strides[step.axis] < 0;
    let behind =
        steps.iter().filter(|step| backwards(step)).map(|step| (step.extent - 1) * step.stride);
    let lowest = view.offset - behind.sum::<usize>();

    let nested = (0..steps.len()).all(|outer| span(&steps[outer + 1..]) <= steps[outer].stride);
    let sorted = if nested { carve(flat, lowest, &steps) } else { pick(flat, lowest, &steps) };

    let reversed: Vec<_> = (0..steps.len()).filter(|&at| backwards(&steps[at])).collect();
    let mut order: Vec<_> = (0..steps.len()).collect();
    order.sort_by_key(|&at| steps[at].axis);
    let distinct = sorted.reverse(&reversed).transpose(&order);
    if distinct.count() == view.len() {
        distinct.reshape(&view.shape)
    } else {
        distinct.broadcast(&view.shape, &moving)
    }
}

/// The distance from the first element to the last, both included.
fn span(steps: &[Step]) -> usize {
    1 + steps.iter().map(|step| (step.extent - 1) * step.stride).sum::<usize>()
}

/// A view in which each axis fits within one step of the axis outside it, as slices and reshapes.
fn carve<'m>(flat: Value<'m>, mut offset: usize, steps: &[Step]) -> Value<'m> {
    let extents: Vec<_> = steps.iter().map(|step| step.extent).collect();
    let count = extents.iter().product();
    if span(steps) == count {
        let module = flat.module;
        let run = if offset == 0 || module.words_are_constants() {
            flat.slice(0, offset, count)
        } else {
            flat.dynamic_slice(&[module.word(Word::Fixed(offset as u64))], &[count])
        };
        return run.reshape(&extents);
    }
    // The last axis is the memory that the remaining steps move through.
    let mut rows = flat;
    for (done, step) in steps.iter().enumerate() {
        // Starting on a whole row, where that is possible, saves padding the last one.
        let column = offset % step.stride;
        let column = if column + span(&steps[done + 1..]) <= step.stride { column } else { 0 };
        let shape = [&extents[..=done], &[step.stride]].concat();
        rows = rows.window(done, offset - column, step.extent * step.stride).reshape(&shape);
        offset = column;
    }
    rows.slice(steps.len(), offset, 1).reshape(&extents)
}

/// Any view, such as one of overlapping windows, as a gather.
fn pick<'m>(flat: Value<'m>, offset: usize, steps: &[Step]) -> Value<'m> {
    let extents: Vec<_> = steps.iter().map(|step| step.extent).collect();
    let dtype = index_type(flat.count());
    let mut places = flat.module.bits(dtype, offset as u64).splat(&extents);
    for (at, step) in steps.iter().enumerate() {
        places = places + flat.module.iota(dtype, &extents, at) * places.int(step.stride as i64);
    }
    flat.take(0, places)
}
