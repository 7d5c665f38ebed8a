//! A loaded model, which takes and gives tensors. `_model.py` has the public class.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use registry_host::{self as host, ModelInfo, ModelOptions, ValueInfo};
use serde_json::{Value, json};

use crate::device::Device;
use crate::error::OrRaise;
use crate::handle::{Tensor, check_process};
use crate::process::Held;
use crate::{explain, progress};

#[pyclass(frozen, module = "registry_host._native")]
pub struct Model(Held<host::Model>);

/// The host's tensors behind a dict of a model's inputs.
pub fn named(inputs: &Bound<'_, PyDict>) -> PyResult<Vec<(String, host::Tensor)>> {
    let one = |(name, tensor): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
        Ok((name.extract()?, tensor.cast::<Tensor>()?.get().host(inputs.py())?.clone()))
    };
    inputs.iter().map(one).collect()
}

impl Model {
    pub fn host(&self, py: Python<'_>) -> PyResult<&host::Model> {
        let mut devices = [self.0.device()].into_iter().chain(self.0.fallback());
        devices.try_for_each(|device| check_process(py, device, self.0.is_inherited()))?;
        Ok(&self.0)
    }

    /// Calls `work` without the GIL, on the model and its named inputs.
    fn with<T: Send>(
        &self,
        inputs: &Bound<'_, PyDict>,
        work: impl FnOnce(&host::Model, &[(&str, &host::Tensor)]) -> host::Result<T> + Send,
    ) -> PyResult<T> {
        let py = inputs.py();
        let (model, inputs) = (self.host(py)?, named(inputs)?);
        py.detach(move || {
            work(model, &inputs.iter().map(|(name, it)| (&**name, it)).collect::<Vec<_>>())
        })
        .or_raise(py)
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        source: &Bound<'_, PyAny>,
        device: &Device,
        fallback: Option<&Device>,
    ) -> PyResult<Self> {
        let (py, device) = (source.py(), device.host(source.py())?);
        let mut options = ModelOptions::new();
        if let Some(fallback) = fallback {
            options = options.fallback(fallback.host(py)?);
        }
        let loaded = match source.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
            Ok(bytes) => {
                let options = options.on_progress(progress::bar(py, "the model".as_ref()));
                py.detach(move || host::Model::from_bytes_with(bytes, device, &options))
            }
            Err(_) => {
                let path: PathBuf = source.extract()?;
                let options = options.on_progress(progress::bar(py, &path));
                py.detach(move || host::Model::open_with(path, device, &options))
            }
        };
        loaded.or_raise(py).map(|model| Self(Held::new(model)))
    }

    #[staticmethod]
    fn operators() -> Vec<&'static str> {
        host::Model::operators()
    }

    /// The description of a model's file as JSON, for no device.
    #[staticmethod]
    fn outline(py: Python<'_>, path: PathBuf) -> PyResult<String> {
        Ok(json!(py.detach(|| ModelInfo::outline(path)).or_raise(py)?).to_string())
    }

    /// The inputs and the outputs as JSON, each with the dtype that holds it, and whether only the
    /// fallback has that.
    fn describe(&self) -> String {
        let describe = |info: &ValueInfo| {
            let (place, dtype) = self.0.place_of(info.element).unzip();
            let falls_back = place.is_some_and(|place| place != self.0.device());
            json!([info.name, info.element, info.shape, dtype, falls_back])
        };
        let lists = [self.0.inputs(), self.0.outputs()];
        json!(lists.map(|list| list.iter().map(describe).collect::<Value>())).to_string()
    }

    /// Raises the error for a name that is not an input's.
    fn check_input(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.0.input(name).map(drop).or_raise(py)
    }

    fn run(&self, inputs: &Bound<'_, PyDict>) -> PyResult<Vec<(String, Tensor)>> {
        let outputs = self.with(inputs, host::Model::run)?;
        Ok(outputs.into_iter().map(|(name, tensor)| (name, tensor.into())).collect())
    }

    fn explain<'py>(&self, inputs: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
        explain::explanation(inputs.py(), &self.with(inputs, host::Model::explain)?)
    }

    fn profile<'py>(&self, inputs: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
        explain::profile(inputs.py(), &self.with(inputs, host::Model::profile)?)
    }
}
