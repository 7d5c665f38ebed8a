//! Asking a device which ops of a function it declines. The function is recorded on another device,
//! which has all its dtypes, and nothing runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use registry_core::ext::Slot;
use registry_core::{DType, DeviceError};
use registry_ir::passes::{self, Placer};
use registry_ir::{Kind, Layout, Module, Role, Type};

use crate::device::{Device, Plan};
use crate::recording::{Recorded, Trace};
use crate::tensor::Tensor;
use crate::{Error, Result};

impl Device {
    /// Names the ops that this thread records on this device from now on.
    #[doc(hidden)]
    pub fn label_ops(&self, label: &str) {
        Trace::active(self).inspect(|trace| trace.label(label));
    }

    /// A tensor with no values, for the function that this thread is recording on this device.
    #[doc(hidden)]
    pub fn stand_in(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let slot = Slot::new(dtype, self.check_shape("a stand-in", shape)?);
        self.parameter(slot, Layout::contiguous(shape))
    }

    pub(super) fn parameter(&self, slot: Slot, layout: Layout) -> Result<Tensor> {
        let trace = Trace::active(self).ok_or_else(|| Trace::escaped("a stand-in"))?;
        let of = Type::new(slot.dtype, &layout.shape);
        Ok(Tensor::traced(self, &trace, trace.parameter(Role::Argument, slot, layout), &of))
    }

    /// The label of each op of `function` that this device declines, with the reason. The function
    /// computes on `recorder`.
    #[doc(hidden)]
    pub fn refusals(
        &self,
        recorder: &Self,
        function: impl FnOnce() -> Result<Vec<Tensor>>,
    ) -> Result<Vec<(Arc<str>, String)>> {
        let Recorded { module, labels, .. } = record(recorder, function)?;
        let label = |(position, why): (usize, String)| (labels.of(&module.nodes[position]), why);
        Ok(declined(self, &module)?.into_iter().map(label).collect())
    }
}

/// Records a function that makes its own stand-ins, simplifies it, and rewrites its patterns.
pub(super) fn record(
    device: &Device,
    function: impl FnOnce() -> Result<Vec<Tensor>>,
) -> Result<Recorded> {
    let trace = Trace::new(device);
    let results = trace.during(function).and_then(|results| {
        device.check_own("graph", results.iter())?;
        results.iter().map(|tensor| tensor.value_in(&trace, "graph")).collect()
    });
    trace.close();
    let mut recorded = trace.into_recorded(Vec::new(), results?);
    let simplified = passes::simplify(std::mem::take(&mut recorded.module));
    recorded.module =
        passes::rewrite_patterns_with(simplified, |old, new| recorded.labels.hand_on(old, new));
    Ok(recorded)
}

/// Why `device` declines each node that it does, by the node's position.
pub(super) fn declined(device: &Device, module: &Module) -> Result<BTreeMap<usize, String>> {
    // Most devices take the whole, and then no kernel is compiled for an op alone.
    if refusal(device, module.clone(), "it")?.is_none() {
        return Ok(BTreeMap::new());
    }
    let (placer, mut declined) = (Placer::new(module), BTreeMap::new());
    for (position, node) in module.nodes.iter().enumerate() {
        if !matches!(node.kind, Kind::Number(_))
            && let Some(why) =
                refusal(device, placer.alone(position), &format!("`{}`", node.name()))?
        {
            declined.insert(position, why);
        }
    }
    Ok(declined)
}

/// Why `device` declines a module, which the answer calls `what`.
fn refusal(device: &Device, module: Module, what: &str) -> Result<Option<String>> {
    let mut read = module.nodes.iter().flat_map(|node| &node.operands);
    let held = read.try_for_each(|&value| device.require(module.type_of(value).dtype));
    match held.and_then(|()| Plan::of_module(device, module)) {
        Err(error) if matches!(error.device_error(), Some(DeviceError::Lost(_))) => Err(error),
        // Any other failure is the work's own, and is reported when that runs.
        outcome => Ok(outcome.err().and_then(|error| as_refusal(&error, what))),
    }
}

/// What to say of an error, if it means that a device declines `what`.
pub(super) fn as_refusal(error: &Error, what: &str) -> Option<String> {
    match error {
        Error::MissingDType { device, dtype } => Some(format!("{device} has no {dtype}")),
        Error::Device { device, error: DeviceError::Unsupported(why), .. } => {
            Some(format!("{device} can't run {what}: {why}"))
        }
        _ => None,
    }
}
