//! Records the ops that a graph's function runs.

use std::sync::Arc;

use parking_lot::Mutex;
use registry_core::DType;
use rustc_hash::FxHashMap;

use crate::device::{Request, Storage};
use crate::program::{Builder, Outputs, Program, Val, ValueId};
use crate::tensor::Source;
use crate::tensor::layout::Layout;
use crate::{Device, Error, Result, Tensor};

/// One run of a graph's function.
pub(crate) struct Trace {
    pub device: Device,
    /// `None` once the function has returned.
    recording: Mutex<Option<Recording>>,
}

#[derive(Default)]
pub(super) struct Recording {
    pub program: Program,
    /// The tensors that the function used besides its arguments. They follow those as inputs.
    pub captured: Vec<Arc<Storage>>,
    by_address: FxHashMap<usize, ValueId>,
}

fn escaped(call: &str) -> Error {
    Error::argument(call, "a tensor recorded in one run of a graph's function was used outside it")
}

impl Trace {
    pub(super) fn new(device: &Device) -> Arc<Self> {
        Arc::new(Self { device: device.clone(), recording: Mutex::new(Some(Recording::default())) })
    }

    fn tensor(self: &Arc<Self>, val: Val) -> Tensor {
        Tensor {
            source: Source::Traced(Arc::clone(self), val.value, val.dtype),
            layout: val.layout,
        }
    }

    /// A stand-in for an argument, which views a buffer of `len` elements.
    pub(super) fn argument(self: &Arc<Self>, dtype: DType, len: usize, layout: Layout) -> Tensor {
        let val = self.recording.lock().get_or_insert_default().program.input(dtype, len, layout);
        self.tensor(val)
    }

    pub fn record(
        self: &Arc<Self>,
        request: Request<'_>,
        operands: &[&Tensor],
        state: usize,
    ) -> Result<Outputs> {
        let mut recording = self.recording.lock();
        let recording = recording.as_mut().ok_or_else(|| escaped(request.name()))?;
        let operands = operands.iter().map(|tensor| recording.val(self, request.name(), tensor));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let builder =
            Builder::new(&self.device, request.name(), std::mem::take(&mut recording.program));
        let outputs = request.lower(&builder, &operands);
        recording.program = builder.finish();
        let outputs = outputs?;
        if state > 0 {
            Val::check_state(request.name(), &operands[..state], &outputs)?;
        }
        Ok(outputs.into_iter().map(|val| self.tensor(val)).collect())
    }

    /// Ends the recording.
    pub(super) fn finish(&self) -> Recording {
        self.recording.lock().take().unwrap_or_default()
    }
}

impl Recording {
    pub fn val(&mut self, trace: &Arc<Trace>, call: &str, tensor: &Tensor) -> Result<Val> {
        let (dtype, layout) = (tensor.dtype(), tensor.layout.clone());
        let value = match &tensor.source {
            Source::Traced(other, value, _) if Arc::ptr_eq(other, trace) => *value,
            Source::Traced(..) => return Err(escaped(call)),
            Source::Stored(storage) if storage.device != trace.device => {
                return Err(trace.device.foreign_tensor(call, tensor));
            }
            Source::Stored(storage) => {
                *self.by_address.entry(Arc::as_ptr(storage).addr()).or_insert_with(|| {
                    self.captured.push(Arc::clone(storage));
                    self.program.input(dtype, storage.buffer.capacity(), layout.clone()).value
                })
            }
        };
        Ok(Val { value, dtype, layout })
    }
}
