//! `softmax`, `log_softmax`, `layer_norm` and `rms_norm`, a few rows at a time.

use std::sync::OnceLock;

use registry_core::{Attr, DType, DeviceError, OpSpec};
use smallvec::SmallVec;

use super::decline;
use super::temporary::Temporary;
use crate::device::CpuDevice;
use crate::layout::View;
use crate::loops::{self, Loop, rows};
use crate::program::Program;

/// Short rows are taken in groups of about this many elements.
const GROUP: usize = 2048;
const COST_PER_ELEMENT: usize = 6;

enum Function {
    Softmax { log: bool },
    Norm { eps: f64 },
}

pub struct Normalize {
    function: Function,
    /// For a half type, the loops to `f32` and back.
    casts: Option<(Loop, Loop)>,
    /// What makes each input contiguous, and the weight and bias `f32`.
    packers: Vec<Program>,
}

impl Normalize {
    pub fn new(op: &OpSpec) -> Result<Self, DeviceError> {
        let (dtype, rank) = (op.outputs[0].dtype, op.outputs[0].shape.len());
        let arity = match op.name.as_str() {
            "layer_norm" => 3,
            "rms_norm" => 2,
            _ => 1,
        };
        let function = if arity == 1 {
            op.only_attrs(&["axis"])?;
            if op.attrs.get("axis") != Some(&Attr::Int(rank as i64 - 1)) {
                return Err(decline(op, "along any axis but the last"));
            }
            Function::Softmax { log: op.name == "log_softmax" }
        } else {
            op.only_attrs(&["eps"])?;
            Function::Norm { eps: op.float("eps").ok_or_else(|| decline(op, "with no fixed eps"))? }
        };
        if dtype.widened() != DType::F32 || op.input_types() != vec![dtype; arity] {
            return Err(decline(op, "of anything but f32 or one half type"));
        }
        let cast = |from, to| loops::cast(from, to)?.pop();
        let packer = |input| Program::cast(dtype, if input == 0 { dtype } else { DType::F32 });
        Ok(Self {
            function,
            casts: cast(dtype, DType::F32).zip(cast(DType::F32, dtype)),
            packers: (0..arity).map(packer).collect::<Result<_, _>>()?,
        })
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
        let mut copies = Vec::new();
        let mut starts = SmallVec::<[_; 3]>::new();
        for (&input, packer) in inputs.iter().zip(&self.packers) {
            if input.is_contiguous() && input.dtype == packer.dtype {
                starts.push(input.start);
            } else {
                // SAFETY: the packer was made for this input.
                let copy = unsafe { Temporary::of(device, packer, input) }?;
                starts.push(copy.view().start);
                copies.push(copy);
            }
        }
        let len = inputs.get(1).map_or_else(|| output.shape[output.shape.len() - 1], View::count);
        // SAFETY: the weight and the bias are packed, and as long as a row.
        let parameter = |at: usize| starts.get(at).map(|start| unsafe { start.slice::<f32>(len) });
        let (arch, weight, bias) =
            (device.instructions.arch, parameter(1).unwrap_or_default(), parameter(2));
        let apply = |values: &[f32], out: &mut [f32]| match self.function {
            Function::Softmax { log } => rows::softmax(arch, values, out, len, log),
            Function::Norm { eps } => rows::norm(arch, values, out, weight, bias, eps),
        };

        let (total, size) = (output.count(), output.dtype.size());
        let group = total.min((GROUP / len).max(1) * len);
        let failure = OnceLock::new();
        device.workers.split(total.div_ceil(group), group * COST_PER_ELEMENT, &|groups| {
            let wide = self.casts.map(|_| Temporary::new(device, DType::F32, &[2, group]));
            let Ok(wide) = wide.transpose().map_err(|error| failure.set(error)) else { return };
            for first in groups.map(|number| number * group) {
                let count = group.min(total - first);
                let (from, to) = (starts[0].add(first * size), output.start.add(first * size));
                // SAFETY: the group is in both packed operands, and no other thread has it.
                unsafe {
                    if let Some(((widen, narrow), wide)) = self.casts.zip(wide.as_ref()) {
                        let values = wide.view().start;
                        let results = values.add(group * size_of::<f32>());
                        widen.run(arch, values, [from; 3], count);
                        apply(values.slice(count), results.slice_mut(count));
                        narrow.run(arch, to, [results; 3], count);
                    } else {
                        apply(from.slice(count), to.slice_mut(count));
                    }
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
