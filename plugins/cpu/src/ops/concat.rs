//! `concat`. Its decomposition would first fill the output with zeros.

use registry_core::{DeviceError, OpSpec};

use super::{decline, map};
use crate::device::CpuDevice;
use crate::layout::View;
use crate::program::Program;

pub struct Concat {
    axis: usize,
    copy: Program,
}

impl Concat {
    pub fn new(op: &OpSpec) -> Result<Self, DeviceError> {
        op.only_attrs(&["axis"])?;
        let (dtype, rank) = (op.outputs[0].dtype, op.outputs[0].shape.len());
        let are_alike = op.inputs.iter().all(|it| it.dtype == dtype && it.shape.len() == rank);
        let axis = op.int("axis").and_then(|axis| usize::try_from(axis).ok());
        match axis.filter(|&axis| axis < rank && are_alike) {
            Some(axis) => Ok(Self { axis, copy: Program::cast(dtype, dtype)? }),
            None => Err(decline(op, "of unlike parts")),
        }
    }

    /// # Safety
    ///
    /// The operands are those of this op.
    pub unsafe fn run(&self, device: &CpuDevice, parts: &[View<'_>], output: View<'_>) {
        let mut start = output.start;
        for &part in parts {
            // SAFETY: the parts follow each other along the axis, and fill the output.
            unsafe {
                map::run(
                    device,
                    &self.copy,
                    &[part],
                    &[],
                    View { start, shape: part.shape, ..output },
                )
            };
            start = start.offset(part.shape[self.axis] as isize * output.step(self.axis));
        }
    }
}
