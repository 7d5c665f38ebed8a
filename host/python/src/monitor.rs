//! The host's `Monitor` and `Sampler`, for `_monitor.py`.

use std::sync::Arc;

use pyo3::prelude::*;
use registry_core::sync::Mutex;
use registry_host as host;

use crate::device::Device;
use crate::error::{self, OrRaise};
use crate::process::Held;
use crate::registry::Registry;
use crate::values::{self, to_json};
use crate::waiting::in_background;

/// `None` once a sampler has taken it over.
#[pyclass(frozen, module = "registry_host._native")]
pub struct Monitor(Held<Arc<Mutex<Option<host::Monitor>>>>);

#[pyclass(frozen, module = "registry_host._native")]
pub struct Sampler(Held<host::Sampler>);

impl Monitor {
    fn with<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Option<host::Monitor>) -> Option<T> + Send + 'static,
    ) -> PyResult<T> {
        let shared = Arc::clone(self.0.get(py, "the monitor")?);
        let locked = move || work(&mut shared.lock());
        let started = || error::argument(py, "Monitor", "it has been started: ask its Sampler");
        in_background(py, locked)?.ok_or_else(started)
    }
}

#[pymethods]
impl Monitor {
    #[new]
    fn new(py: Python<'_>, registry: &Registry, selector: String) -> PyResult<Self> {
        let registry = registry.host();
        let monitor = in_background(py, move || host::Monitor::new(&registry, selector))?;
        Ok(Self(Held::new(Arc::new(Mutex::new(Some(monitor.or_raise(py)?))))))
    }

    fn track(&self, py: Python<'_>, device: &Device) -> PyResult<()> {
        let device = device.host(py)?.clone();
        self.with(py, move |monitor| monitor.as_mut().map(|monitor| monitor.track(&device)))
    }

    fn sample(&self, py: Python<'_>) -> PyResult<String> {
        to_json(&self.with(py, |monitor| monitor.as_mut().map(host::Monitor::sample))?)
    }

    fn start(&self, py: Python<'_>, interval: f64, capacity: usize) -> PyResult<Sampler> {
        let interval = values::seconds("interval", interval)?;
        let sampler =
            self.with(py, move |monitor| Some(monitor.take()?.start(interval, capacity)))?;
        Ok(Sampler(Held::new(sampler.or_raise(py)?)))
    }
}

#[pymethods]
impl Sampler {
    fn history(&self, py: Python<'_>) -> PyResult<String> {
        to_json(&self.0.get(py, "the sampler")?.history())
    }

    fn latest(&self, py: Python<'_>) -> PyResult<String> {
        to_json(&self.0.get(py, "the sampler")?.latest())
    }
}
