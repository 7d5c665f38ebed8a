//! The `update` primitive at a region: a map onto part of the target.

use registry_core::expr::{Binary, Expr, Node};
use registry_core::{DType, DeviceError, Faults, UpdateMode};
use smallvec::SmallVec;

use super::indexed::read_index;
use super::map;
use crate::device::CpuDevice;
use crate::layout::View;
use crate::program::Program;

pub struct Region {
    program: Program,
    start: Vec<usize>,
    dynamic: Vec<usize>,
}

impl Region {
    pub fn new(
        mode: UpdateMode,
        start: &[usize],
        dynamic: &[usize],
        dtype: DType,
    ) -> Result<Self, DeviceError> {
        let nodes = match mode {
            UpdateMode::Set => vec![Node::Input(1)],
            UpdateMode::Add => {
                vec![Node::Input(0), Node::Input(1), Node::Binary(Binary::Add, 0, 1)]
            }
        };
        let program = Program::new(&Expr { nodes }, &[dtype; 2])?;
        Ok(Self { program, start: start.to_vec(), dynamic: dynamic.to_vec() })
    }

    /// # Safety
    ///
    /// The operands are those of this update.
    pub unsafe fn run(&self, device: &CpuDevice, inputs: &[View<'_>], target: View<'_>) {
        let values = inputs[1];
        let mut corner: SmallVec<[i128; 4]> = self.start.iter().map(|&at| at as i128).collect();
        for (&axis, shift) in self.dynamic.iter().zip(&inputs[2..]) {
            // SAFETY: the view has one element.
            corner[axis] += i128::from(unsafe { read_index(shift.dtype, shift.start) });
        }
        let mut region = View { shape: values.shape, ..target };
        for (axis, &at) in corner.iter().enumerate() {
            if at < 0 || at + values.shape[axis] as i128 > target.shape[axis] as i128 {
                return device.raise(Faults::INDEX_OUT_OF_RANGE);
            }
            region.start = region.start.offset(at as isize * target.step(axis));
        }
        // SAFETY: the region lies in the target, and has the values' shape.
        unsafe { map::run(device, &self.program, &[region, values], &[], region) };
    }
}
