//! `CustomKernel`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use registry_host as host;

use crate::device::Device;
use crate::error::{self, OrRaise};
use crate::handle::{self, Tensor};
use crate::values::{self, Number};

type Object<'py> = Bound<'py, PyAny>;

/// A kernel's source. Calling it launches the kernel, inside a graph too.
#[pyclass(frozen, module = "registry_host")]
pub struct CustomKernel(host::CustomKernel);

#[pymethods]
impl CustomKernel {
    /// A WGSL compute shader, for wgpu and cuda. Its storage bindings in group 0 are the inputs and
    /// then the outputs, and its scalars fill a `var<uniform>` at the binding after those.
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
        workgroup_size = None, shared_bytes = None, overwrites_outputs = false, device = None,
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
        device: Option<&Device>,
    ) -> PyResult<Object<'py>> {
        let py = inputs.py();
        let mut kernel = outputs.iter().flatten().try_fold(self.0.clone(), with_output)?;
        kernel = scalars.iter().flatten().try_fold(kernel, with_scalar)?;
        if let Some(counts) = invocations {
            kernel = kernel.invocations(grid("invocations", &counts)?);
        }
        if let Some(counts) = workgroups {
            kernel = kernel.workgroups(grid("workgroups", &counts)?);
        }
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

/// The number is passed on exactly, and takes its type from the kernel's declaration.
fn with_scalar(kernel: host::CustomKernel, scalar: &Object<'_>) -> PyResult<host::CustomKernel> {
    // `Number` has no room for the upper half of a `u64`.
    if let Ok(value) = scalar.extract::<u64>() {
        return Ok(kernel.scalar(value));
    }
    match Number::of(scalar)? {
        Some(Number::Bool(value)) => Ok(kernel.scalar(value)),
        Some(Number::Int(value)) => Ok(kernel.scalar(value)),
        Some(Number::Float(value)) => Ok(kernel.scalar(value)),
        None => Err(PyTypeError::new_err(format!("a scalar is a number, not {scalar:?}"))),
    }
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
