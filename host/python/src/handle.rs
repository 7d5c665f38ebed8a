//! The Python object that holds a tensor, and conversions to and from it. Its methods are in
//! `tensor.rs`, since they use the modules that use this one.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use registry_host as host;

use crate::error;
use crate::process::Held;

type Object<'py> = Bound<'py, PyAny>;

/// An immutable array on a device. Its ops queue work and return at once.
// As a `mapping` it is never taken for a sequence of its rows, where one of tensors is wanted.
#[pyclass(frozen, weakref, mapping, module = "registry_host")]
pub struct Tensor(pub(crate) Held<host::Tensor>);

impl From<host::Tensor> for Tensor {
    fn from(tensor: host::Tensor) -> Self {
        Self(Held::new(tensor))
    }
}

impl Tensor {
    #[inline]
    pub fn host(&self, py: Python<'_>) -> PyResult<&host::Tensor> {
        check_process(py, self.0.device(), self.0.is_inherited()).map(|()| &**self.0)
    }
}

/// The host's tensors behind the arguments of `call`.
pub fn hosts<'py>(
    call: &str,
    values: impl IntoIterator<Item = Object<'py>>,
) -> PyResult<Vec<host::Tensor>> {
    let host = |value: Object<'py>| match value.cast::<Tensor>() {
        Ok(tensor) => tensor.get().host(value.py()).cloned(),
        Err(_) => Err(not_a_tensor(call, &value)),
    };
    values.into_iter().map(host).collect()
}

/// What a function returned: a tensor, a tuple or list of them, or `None`.
pub fn returned(call: &str, value: Object<'_>) -> PyResult<Vec<host::Tensor>> {
    match value.extract::<Vec<Object<'_>>>() {
        _ if value.is_none() => Ok(Vec::new()),
        Ok(items) => hosts(call, items),
        Err(_) if value.is_instance_of::<Tensor>() => hosts(call, [value]),
        Err(_) => Err(PyTypeError::new_err(format!(
            "{call}: it must be a Tensor, a tuple or list of them, or None, not {}",
            value.get_type().name()?
        ))),
    }
}

/// One output as itself, and any other number as a tuple.
pub fn results(py: Python<'_>, mut outputs: Vec<host::Tensor>) -> PyResult<Object<'_>> {
    match outputs.len() {
        1 => Ok(Bound::new(py, Tensor::from(outputs.remove(0)))?.into_any()),
        _ => tuple(py, outputs).map(Bound::into_any),
    }
}

pub fn tuple(py: Python<'_>, tensors: Vec<host::Tensor>) -> PyResult<Bound<'_, PyTuple>> {
    PyTuple::new(py, tensors.into_iter().map(Tensor::from))
}

#[cold]
pub fn not_a_tensor(call: &str, value: &Bound<'_, PyAny>) -> PyErr {
    let kind = value.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("{call}: it takes a Tensor, not {kind}: `upload` the data first"))
}

/// Whether the device computes in this process's own memory, with no driver.
pub fn is_plain_cpu(device: &host::Device) -> bool {
    device.entry().kind == "cpu" && device.worker_pid().is_none()
}

/// No driver survives a fork: a call would fail or hang.
#[inline]
pub fn check_process(py: Python<'_>, device: &host::Device, inherited: bool) -> PyResult<()> {
    if inherited && !is_plain_cpu(device) { Err(error::inherited(py, device.id())) } else { Ok(()) }
}
