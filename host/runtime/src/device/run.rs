//! Running ops: find the cached plan, or make one, and queue it.

use std::fmt;
use std::sync::Arc;

use registry_core::{DType, DeviceError, Execution};
use smallvec::SmallVec;

use super::{Device, Key, Request, Storage};
use crate::ops::{self, Op};
use crate::program::{Builder, Outputs, Plan, Program, Val};
use crate::tensor::Source;
use crate::tensor::layout::Layout;
use crate::{Attrs, CustomKernel, Error, Result, Tensor};

/// How a device runs an op.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Support {
    /// With a kernel of the backend's own for it.
    Native,
    /// As the primitives and other ops that it is made of.
    Decomposed,
    /// With no work, as a view of its input.
    View,
    /// Not at all, for this reason.
    Unsupported(String),
}

impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::Decomposed => "decomposed",
            Self::View => "view",
            Self::Unsupported(_) => "unsupported",
        })
    }
}

impl Device {
    /// Runs an op of the [library](crate::ops()), or one of the backend's own, by name.
    ///
    /// ```
    /// # use registry_host::Attrs;
    /// # let device = registry_host::Registry::new().open("cpu")?;
    /// let x = device.upload(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// let sums = device.run("sum", &[&x], &Attrs::new().with("axes", 0))?;
    /// assert_eq!(sums[0].to_vec::<f32>()?, [4.0, 6.0]);
    /// # Ok::<(), registry_host::Error>(())
    /// ```
    pub fn run(&self, op: &str, inputs: &[&Tensor], attrs: &Attrs) -> Result<Vec<Tensor>> {
        self.run_named(op, inputs, attrs).map(Outputs::into_vec)
    }

    #[doc(hidden)]
    pub fn run_with_numbers(
        &self,
        op: &'static Op,
        tensors: &[&Tensor],
        numbers: &[(usize, Attrs)],
        attrs: &Attrs,
    ) -> Result<Vec<Tensor>> {
        self.perform(Request::Filling(op, attrs, numbers), tensors, 0).map(Outputs::into_vec)
    }

    /// Runs an op on `state` and then `rest`, and replaces `state` with its outputs.
    ///
    /// There must be one output for each tensor of `state`, with its dtype and shape. A tensor that
    /// shares its memory with no other is overwritten in place. If this fails, `state` keeps its
    /// values.
    pub fn run_in_place(
        &self,
        op: &str,
        state: &mut [&mut Tensor],
        rest: &[&Tensor],
        attrs: &Attrs,
    ) -> Result<()> {
        self.with_request(op, attrs, |request| {
            for tensor in state.iter_mut() {
                tensor.make_writable()?;
            }
            let inputs: Vec<&Tensor> =
                state.iter().map(|tensor| &**tensor).chain(rest.iter().copied()).collect();
            // Only a recording gives outputs back. Otherwise they are in the state's buffers.
            let recorded = self.perform(request, &inputs, state.len())?;
            for (tensor, output) in state.iter_mut().zip(recorded) {
                **tensor = output;
            }
            Ok(())
        })
    }

    /// How this device runs a library op on typical operands of `dtype`.
    pub fn support(&self, op: &Op, dtype: DType) -> Support {
        self.try_support(op, dtype).unwrap_or_else(|error| {
            Support::Unsupported(match error {
                Error::Device { error, .. } => error.to_string(),
                Error::DType { problem, .. } => problem,
                other => other.to_string(),
            })
        })
    }

    fn try_support(&self, op: &Op, dtype: DType) -> Result<Support> {
        self.require(dtype)?;
        let (operands, attrs) = op.sample(dtype);
        let mut program = Program::default();
        let operands: Vec<Val> = operands
            .iter()
            .map(|(dtype, shape)| {
                program.input(*dtype, shape.iter().product(), Layout::contiguous(shape))
            })
            .collect();
        let builder = Builder::new(self, op.name(), program);
        let results = op.lower(&builder, &operands, &attrs)?;
        let claimed = builder.has_claimed(op.name());
        let plan = Plan::new(self, builder.finish(), Vec::new(), results)?;
        Ok(match (plan.is_view(), claimed) {
            (true, _) => Support::View,
            (false, true) => Support::Native,
            (false, false) => Support::Decomposed,
        })
    }

    pub(crate) fn run_named(&self, op: &str, inputs: &[&Tensor], attrs: &Attrs) -> Result<Outputs> {
        self.with_request(op, attrs, |request| self.perform(request, inputs, 0))
    }

    pub(crate) fn copy(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(self.perform(Request::Copy, &[tensor], 0)?.swap_remove(0))
    }

    #[inline]
    fn with_request<T>(
        &self,
        op: &str,
        attrs: &Attrs,
        run: impl FnOnce(Request<'_>) -> Result<T>,
    ) -> Result<T> {
        if let Some(known) = Op::find(op) {
            return run(Request::Library(known, attrs));
        }
        let listed = self.entry().own_ops.iter().any(|own| own == op);
        let result = CustomKernel::backend_op(op, attrs.clone())
            .and_then(|kernel| run(Request::Custom(&kernel)));
        result.map_err(|error| match error.device_error() {
            Some(DeviceError::Unsupported(_)) if !listed => ops::unknown(op, &self.entry().own_ops),
            _ => error,
        })
    }

    /// Runs or records a request whose first `state` inputs are writable and take its outputs.
    pub(crate) fn perform(
        &self,
        request: Request<'_>,
        inputs: &[&Tensor],
        state: usize,
    ) -> Result<Outputs> {
        let mut operands = SmallVec::<[&Tensor; 8]>::from_slice(inputs);
        operands.extend(request.tensors());
        if let Some(stranger) = operands.iter().find(|tensor| tensor.device() != self) {
            return Err(self.foreign_tensor(request.name(), stranger));
        }
        let mut key = Key::default();
        request.write_key(&mut key);
        key.word(state as u64);
        let mut buffers = SmallVec::<[&Arc<Storage>; 8]>::new();
        for tensor in &operands {
            match &tensor.source {
                Source::Traced(trace, ..) => return trace.record(request, &operands, state),
                Source::Stored(storage) => {
                    key.operand(storage, &tensor.layout);
                    buffers.push(storage);
                }
            }
        }
        let plan = match self.0.plans.get(&key) {
            Some(plan) => plan,
            None => {
                let plan = self.plan(request, &operands, &buffers, state);
                self.0.plans.insert(&key, plan.map_err(|error| self.name_refused(request, error))?)
            }
        };
        plan.run(self, &buffers)
    }

    #[cold]
    fn plan(
        &self,
        request: Request<'_>,
        operands: &[&Tensor],
        buffers: &[&Arc<Storage>],
        state: usize,
    ) -> Result<Plan> {
        if self.entry().execution == Some(Execution::None) {
            let why = "this backend only reports devices, and runs nothing".to_owned();
            return Err(self.error(DeviceError::Unsupported(why)));
        }
        let mut program = Program::default();
        let operands: Vec<Val> = (operands.iter().zip(buffers))
            .map(|(tensor, storage)| {
                program.input(tensor.dtype(), storage.buffer.capacity(), tensor.layout.clone())
            })
            .collect();
        let builder = Builder::new(self, request.name(), program);
        let outputs = request.lower(&builder, &operands)?;
        if state == 0 {
            return Plan::new(self, builder.finish(), Vec::new(), outputs);
        }
        Val::check_state(request.name(), &operands[..state], &outputs)?;
        Plan::new(self, builder.finish(), outputs, Vec::new())
    }

    /// A backend declines a step of a decomposition, which the caller never asked for by name.
    #[cold]
    fn name_refused(&self, request: Request<'_>, error: Error) -> Error {
        match (request, error.device_error()) {
            (
                Request::Library(op, _) | Request::Filling(op, ..),
                Some(DeviceError::Unsupported(why)),
            ) => self.error(DeviceError::Unsupported(format!("can't run `{}`: {why}", op.name()))),
            _ => error,
        }
    }

    #[cold]
    pub(crate) fn foreign_tensor(&self, call: &str, tensor: &Tensor) -> Error {
        let other = match tensor.device().id() {
            same if same == self.id() => format!("another opening of {same}"),
            other => other.to_owned(),
        };
        let problem = format!(
            "it runs on {}, but a tensor is on {other}: move it with `to_device`",
            self.id()
        );
        Error::argument(call, problem)
    }
}
