//! A loaded model, which takes and gives tensors. `_model.py` has the public class.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use registry_host::{self as host, ValueInfo};
use serde_json::{Value, json};

use crate::device::Device;
use crate::error::OrRaise;
use crate::explain;
use crate::handle::{Tensor, check_process};
use crate::process::Held;

#[pyclass(frozen, module = "registry_host._native")]
pub struct Model(Held<host::Model>);

impl Model {
    /// Calls `work` without the GIL, on the model and its named inputs.
    fn with<T: Send>(
        &self,
        inputs: &Bound<'_, PyDict>,
        work: impl FnOnce(&host::Model, &[(&str, &host::Tensor)]) -> host::Result<T> + Send,
    ) -> PyResult<T> {
        let (py, model) = (inputs.py(), &**self.0);
        check_process(py, model.device(), self.0.is_inherited())?;
        let named = |(name, tensor): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
            Ok((name.extract::<String>()?, tensor.cast::<Tensor>()?.get().host(py)?.clone()))
        };
        let inputs = inputs.iter().map(named).collect::<PyResult<Vec<_>>>()?;
        py.detach(move || {
            work(model, &inputs.iter().map(|(name, it)| (&**name, it)).collect::<Vec<_>>())
        })
        .or_raise(py)
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(source: &Bound<'_, PyAny>, device: &Device) -> PyResult<Self> {
        let (py, device) = (source.py(), device.host(source.py())?);
        let loaded = match source.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
            Ok(bytes) => py.detach(|| host::Model::from_bytes(bytes, device)),
            Err(_) => {
                let path: PathBuf = source.extract()?;
                py.detach(|| host::Model::open(path, device))
            }
        };
        loaded.or_raise(py).map(|model| Self(Held::new(model)))
    }

    #[staticmethod]
    fn operators() -> Vec<&'static str> {
        host::Model::operators()
    }

    /// The inputs and the outputs as JSON, each with the dtype that holds it.
    fn describe(&self) -> String {
        let describe = |info: &ValueInfo| {
            json!([info.name, info.element, info.shape, info.element.dtype_on(self.0.device())])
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
