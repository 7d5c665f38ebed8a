//! How a model is loaded.

use std::fmt;
use std::sync::Arc;

use registry_runtime::Device;

/// The options of [`Model::open_with`](crate::Model::open_with).
///
/// ```no_run
/// use registry_host::{Model, ModelOptions, Registry};
///
/// let registry = Registry::new();
/// let options = ModelOptions::new().fallback(&registry.open("cpu")?);
/// let model = Model::open_with("model.onnx", &registry.open("npu")?, &options)?;
/// # Ok::<(), registry_host::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct ModelOptions {
    pub(crate) fallback: Option<Device>,
    pub(crate) progress: Option<Arc<dyn Fn(u64, u64) + Send + Sync>>,
}

impl ModelOptions {
    /// No fallback, and no report of progress.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs on `device` what the model's own device declines. It must have all the model's types, and
    /// it holds all the weights, of which the other gets a copy of those that it reads.
    pub fn fallback(self, device: &Device) -> Self {
        Self { fallback: Some(device.clone()), ..self }
    }

    /// Calls `report` as the weights load, with the bytes so far and the bytes in all.
    pub fn on_progress(self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }
}

impl fmt::Debug for ModelOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelOptions").field("fallback", &self.fallback).finish_non_exhaustive()
    }
}
