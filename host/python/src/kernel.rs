//! `CustomKernel`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyTuple};
use registry_host as host;

use crate::device::Device;
use crate::error::{self, OrRaise};
use crate::handle::{self, Tensor};
use crate::{bindings, values};

type Object<'py> = Bound<'py, PyAny>;

/// A kernel's source. Calling it launches the kernel, inside a graph too.
#[pyclass(frozen, module = "registry_host")]
pub struct CustomKernel(host::CustomKernel);

#[pymethods]
impl CustomKernel {
    /// A WGSL compute shader, for cuda, wgpu and cpu. `run` binds its variables by name. In a call,
    /// its storage bindings in group 0 are the inputs and then the outputs, and its scalars fill a
    /// `var<uniform>` at the binding after those.
    #[staticmethod]
    #[pyo3(signature = (source, /, *, entry = None))]
    fn wgsl(source: &str, entry: Option<&str>) -> Self {
        Self(entry.into_iter().fold(host::CustomKernel::wgsl(source), host::CustomKernel::entry))
    }

    /// A PTX module, for cuda. Its parameters are a pointer for each input and output, then the
    /// scalars. Nothing checks what it reads or writes.
    #[staticmethod]
    #[pyo3(signature = (source, /, *, entry))]
    fn ptx(source: &str, entry: &str) -> Self {
        // SAFETY: Python has no `unsafe`, so the documentation passes the duty to the caller.
        Self(unsafe { host::CustomKernel::ptx(source) }.entry(entry))
    }

    /// A StableHLO module in text form, for pjrt. `@main` says what the inputs and outputs are.
    #[staticmethod]
    #[pyo3(signature = (source, /))]
    fn stablehlo(source: &str) -> Self {
        Self(host::CustomKernel::stablehlo(source))
    }

    #[pyo3(signature = (
        *inputs, outputs = None, scalars = None, invocations = None, workgroups = None,
        workgroup_size = None, shared_bytes = None, overwrites_outputs = false, overrides = None,
        device = None,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keyword arguments")]
    fn __call__<'py>(
        &self,
        inputs: &Bound<'py, PyTuple>,
        outputs: Option<Vec<Object<'py>>>,
        scalars: Option<Vec<Object<'py>>>,
        invocations: Option<Object<'py>>,
        workgroups: Option<Object<'py>>,
        workgroup_size: Option<Object<'py>>,
        shared_bytes: Option<u32>,
        overwrites_outputs: bool,
        overrides: Option<Bound<'py, PyMapping>>,
        device: Option<&Device>,
    ) -> PyResult<Object<'py>> {
        let py = inputs.py();
        let mut kernel = outputs.iter().flatten().try_fold(self.0.clone(), with_output)?;
        for scalar in scalars.iter().flatten() {
            kernel = kernel.scalar(number("a scalar", scalar)?);
        }
        kernel = with_settings(py, kernel, overrides, invocations, workgroups)?;
        if let Some(size) = workgroup_size {
            kernel = kernel.workgroup_size(grid("workgroup_size", &size)?);
        }
        if let Some(bytes) = shared_bytes {
            kernel = kernel.shared_bytes(bytes);
        }
        if overwrites_outputs {
            kernel = kernel.overwrites_outputs();
        }
        let inputs = handle::hosts("kernel", inputs)?;
        let device = match (device, inputs.first()) {
            (Some(device), _) => device.host(py)?,
            (None, Some(first)) => first.device(),
            (None, None) => return Err(error::argument(py, "kernel", "give an input or `device`")),
        };
        let outputs = py.detach(|| kernel.run(device, &inputs.iter().collect::<Vec<_>>()));
        handle::results(py, outputs.or_raise(py)?)
    }

    /// Runs a WGSL kernel on variables that are bound by their names in the source. It gives each
    /// `read_write` variable as a new tensor.
    #[pyo3(signature = (
        bindings, /, *, overrides = None, invocations = None, workgroups = None, entry = None,
        device = None,
    ))]
    fn run<'py>(
        &self,
        bindings: &Bound<'py, PyMapping>,
        overrides: Option<Bound<'py, PyMapping>>,
        invocations: Option<Object<'py>>,
        workgroups: Option<Object<'py>>,
        entry: Option<&str>,
        device: Option<&Device>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = bindings.py();
        let kernel = entry.into_iter().fold(self.0.clone(), host::CustomKernel::entry);
        let kernel = with_settings(py, kernel, overrides, invocations, workgroups)?;
        let given: Vec<(String, Object<'py>)> = bindings.items()?.extract()?;
        let first = if device.is_none() { bindings::first_tensor(&given) } else { None };
        let device = match (device, &first) {
            (Some(device), _) => device.host(py)?,
            (None, Some(first)) => first.get().host(py)?.device(),
            (None, None) => return Err(error::argument(py, "wgsl", "give a tensor or `device`")),
        };
        let interface = py.detach(|| kernel.interface(device)).or_raise(py)?;
        let bound = bindings::of(device, interface, &given)?;
        let written = PyDict::new(py);
        for (name, tensor) in py.detach(|| kernel.run_named(device, bound)).or_raise(py)? {
            written.set_item(name, Tensor::from(tensor))?;
        }
        Ok(written)
    }

    /// A WGSL source's entry points, variables, overrides and types, as `device` reads them.
    #[pyo3(signature = (device, /))]
    fn interface<'py>(&self, py: Python<'py>, device: &Device) -> PyResult<Object<'py>> {
        let device = device.host(py)?;
        let interface = py.detach(|| self.0.interface(device)).or_raise(py)?;
        py.import("json")?.call_method1("loads", (serde_json::json!(interface).to_string(),))
    }
}

fn with_settings(
    py: Python<'_>,
    mut kernel: host::CustomKernel,
    overrides: Option<Bound<'_, PyMapping>>,
    invocations: Option<Object<'_>>,
    workgroups: Option<Object<'_>>,
) -> PyResult<host::CustomKernel> {
    for item in overrides.map(|overrides| overrides.items()).transpose()?.iter().flatten() {
        let (name, value): (Object<'_>, Object<'_>) = item.extract()?;
        kernel = kernel.with_override(
            name.str()?.to_str()?,
            number(&format!("the override `{name}`"), &value)?,
        );
    }
    match (invocations, workgroups) {
        (None, None) => Ok(kernel),
        (Some(counts), None) => Ok(kernel.invocations(grid("invocations", &counts)?)),
        (None, Some(counts)) => Ok(kernel.workgroups(grid("workgroups", &counts)?)),
        _ => Err(error::argument(py, "kernel", "give either `workgroups` or `invocations`")),
    }
}

/// An output is described by a tensor like it, or by its shape and dtype.
fn with_output(kernel: host::CustomKernel, output: &Object<'_>) -> PyResult<host::CustomKernel> {
    if let Ok(like) = output.cast::<Tensor>() {
        let like = like.get().host(output.py())?;
        return Ok(kernel.output(like.dtype(), like.shape()));
    }
    let wrong = |_| {
        PyTypeError::new_err(format!("an output is a Tensor or (shape, dtype), not {output:?}"))
    };
    let (shape, dtype): (Object<'_>, Object<'_>) = output.extract().map_err(wrong)?;
    let shape: Vec<usize> =
        shape.extract().map(|len| vec![len]).or_else(|_| shape.extract()).map_err(wrong)?;
    Ok(kernel.output(values::dtype(&dtype)?, shape))
}

fn number(what: &str, value: &Object<'_>) -> PyResult<host::KernelScalar> {
    let wrong = || PyTypeError::new_err(format!("{what} is a number, not {value:?}"));
    bindings::number(value)?.ok_or_else(wrong)
}

fn grid(name: &str, counts: &Object<'_>) -> PyResult<[u32; 3]> {
    let given: PyResult<Vec<u32>> = counts.extract().map(|x| vec![x]).or_else(|_| counts.extract());
    match given.as_deref() {
        Ok(&[x]) => Ok([x, 1, 1]),
        Ok(&[x, y]) => Ok([x, y, 1]),
        Ok(&[x, y, z]) => Ok([x, y, z]),
        _ => Err(PyTypeError::new_err(format!("`{name}` is one to three counts, not {counts:?}"))),
    }
}
