//! Asking a backend for kernels, and remembering what it answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use registry_core::loader::Kernel;
use registry_core::{DType, DeviceError, OpSpec, Prepared};
use registry_ir::Backend;
use registry_support::CompileCache;

use super::{CACHED, Device};

pub(crate) type SharedKernel = Arc<Prepared<Kernel>>;

pub(super) struct KernelCache {
    answers: CompileCache<OpSpec, SharedKernel>,
    /// Whether the backend has made a kernel that takes any layout.
    has_general: AtomicBool,
}

impl Default for KernelCache {
    fn default() -> Self {
        Self { answers: CompileCache::new(CACHED), has_general: AtomicBool::new(false) }
    }
}

impl KernelCache {
    pub fn clear(&self) {
        self.answers.clear();
    }
}

impl Device {
    /// The backend's kernel for `op`, or its refusal.
    pub(crate) fn prepare(&self, op: &OpSpec) -> Result<SharedKernel, DeviceError> {
        let cache = &self.local().kernels;
        if cache.has_general.load(Relaxed)
            && let Some(kernel) = cache.answers.get(&without_layouts(op))
        {
            return Ok(kernel);
        }
        let kernel =
            cache.answers.get_or_compile(op, || self.handle().prepare(op).map(Arc::new))?;
        // Outputs that the backend found hold for these shapes alone.
        if kernel.any_layout && !op.outputs.is_empty() {
            cache.answers.insert(without_layouts(op), Arc::clone(&kernel));
            cache.answers.remove(op);
            cache.has_general.store(true, Relaxed);
        }
        Ok(kernel)
    }
}

/// What is left of a spec for a kernel that takes any layout. No real spec has such operands.
fn without_layouts(spec: &OpSpec) -> OpSpec {
    let mut general = spec.clone();
    for operand in general.inputs.iter_mut().chain(&mut general.outputs) {
        operand.shape.fill(0);
        operand.strides.fill(0);
        (operand.offset, operand.buffer_len) = (usize::MAX, 0);
    }
    general
}

/// A device as the compiler sees it.
pub(super) struct Target<'a>(pub &'a Device);

impl Backend for Target<'_> {
    fn has(&self, dtype: DType) -> bool {
        self.0.entry().dtypes.contains(&dtype)
    }

    fn claim(&self, op: &OpSpec) -> Result<(), DeviceError> {
        self.0.prepare(op).map(drop)
    }
}
