//! `resample`: one axis of a `resize` that interpolates, with the host's positions and weights.

use registry_core::{DType, DeviceError, OpSpec};

use super::decline;
use super::temporary::Temporary;
use crate::device::CpuDevice;
use crate::layout::View;
use crate::loops::vectorised;
use crate::program::Program;

/// The taps are added one after another, which would cost a longer sum its accuracy.
const MOST_TAPS: usize = 64;

pub struct Resample {
    /// Makes `x` contiguous.
    copy: Program,
}

impl Resample {
    /// Whether it is claimed depends on the tables' shape and layout.
    pub fn new(op: &OpSpec) -> Result<Self, DeviceError> {
        op.only_attrs(&[])?;
        let suits = op.input_types() == [DType::F32, DType::U32, DType::U32]
            && op.inputs[0].shape.len() == 3
            && op.inputs[1..]
                .iter()
                .all(|it| it.is_contiguous() && matches!(it.shape[..], [..=MOST_TAPS, _]));
        if !suits {
            return Err(decline(op, "of anything but f32, or with many taps"));
        }
        Ok(Self { copy: Program::cast(DType::F32, DType::F32)? })
    }

    /// # Safety
    ///
    /// The operands are those of this op.
    pub unsafe fn run(
        &self,
        device: &CpuDevice,
        inputs: &[View<'_>],
        output: View<'_>,
    ) -> Result<(), DeviceError> {
        // SAFETY: the program was made for `x`.
        let copy = (!inputs[0].is_contiguous())
            .then(|| unsafe { Temporary::of(device, &self.copy, inputs[0]) });
        let copy = copy.transpose()?;
        let x = copy.as_ref().map_or(inputs[0], Temporary::view);
        let (from, to, inner, count) = (x.shape[1], output.shape[1], x.shape[2], inputs[1].count());
        // SAFETY: these are contiguous, and the weights are the bits of `f32`.
        let (values, positions, weights) = unsafe {
            (
                x.start.slice::<f32>(x.count()),
                inputs[1].start.slice::<u32>(count),
                inputs[2].start.slice::<f32>(count),
            )
        };
        // An item is a row of the output, or, if each of those is one element, all the rows of a matrix.
        let len = if inner == 1 { to } else { inner };
        device.workers.split(output.count() / len, len * count / to, &|items| {
            // SAFETY: no other thread has these items.
            let out = unsafe {
                output.start.add(items.start * len * 4).slice_mut::<f32>(items.len() * len)
            };
            vectorised(
                device.instructions.arch,
                #[inline(always)]
                || {
                    for (item, out) in items.zip(out.chunks_exact_mut(len)) {
                        out.fill(0.0);
                        for (positions, weights) in positions.chunks(to).zip(weights.chunks(to)) {
                            if inner == 1 {
                                add_picked(out, &values[item * from..][..from], positions, weights);
                            } else {
                                let row = item / to * from + positions[item % to] as usize;
                                add_row(out, &values[row * inner..][..inner], weights[item % to]);
                            }
                        }
                    }
                },
            );
        });
        Ok(())
    }
}

/// An infinity that has no weight must not make NaN, here or in [`add_row`].
#[inline(always)]
fn add_picked(out: &mut [f32], values: &[f32], positions: &[u32], weights: &[f32]) {
    let last = values.len().checked_sub(1).expect("no operand is empty");
    for ((out, &position), &weight) in out.iter_mut().zip(positions).zip(weights) {
        let term = weight * values[(position as usize).min(last)];
        *out += if weight == 0.0 { 0.0 } else { term };
    }
}

#[inline(always)]
fn add_row(out: &mut [f32], values: &[f32], weight: f32) {
    if weight != 0.0 {
        for (out, value) in out.iter_mut().zip(values) {
            *out += weight * value;
        }
    }
}
