//! Copies between NumPy arrays and tensors. `_arrays.py` makes the arrays.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use registry_host::{self as host, DType};

use crate::calling::call_half;
use crate::error::OrRaise;
use crate::{values, waiting};

/// Where the bytes of a row-major array are. The limited API of Python 3.10 has no buffer protocol.
fn bytes_of(array: &Bound<'_, PyAny>) -> PyResult<(usize, usize)> {
    let interface = array.getattr("__array_interface__")?;
    if !interface.get_item("strides")?.is_none() {
        return Err(PyValueError::new_err("the array is not in row-major order"));
    }
    let len = array.getattr("nbytes")?.extract()?;
    let address = interface.get_item("data")?.get_item(0)?.extract()?;
    // An empty slice still needs an address that isn't null.
    Ok((if len == 0 { 1 } else { address }, len))
}

/// Copies anything that NumPy makes an array of, converting it to `wanted`. Errors name `call`.
pub fn upload(
    call: &str,
    device: &host::Device,
    data: &Bound<'_, PyAny>,
    wanted: Option<DType>,
) -> PyResult<host::Tensor> {
    let py = data.py();
    let packed = call_half(py, "_arrays", "packed", (data, wanted.map(DType::name), call))?;
    let (array, dtype): (Bound<'_, PyAny>, Bound<'_, PyAny>) = packed.extract()?;
    let tensor = upload_packed(device, &array, values::dtype(&dtype)?)?;
    match wanted {
        Some(wanted) if wanted != tensor.dtype() => {
            py.detach(move || tensor.cast(wanted)).or_raise(py)
        }
        _ => Ok(tensor),
    }
}

/// Copies a row-major array of `_arrays.py` whose elements have the bits of `dtype`.
pub fn upload_packed(
    device: &host::Device,
    array: &Bound<'_, PyAny>,
    dtype: DType,
) -> PyResult<host::Tensor> {
    let shape: Vec<usize> = array.getattr("shape")?.extract()?;
    let (address, len) = bytes_of(array)?;
    // SAFETY: a plain `ndarray` keeps its bytes allocated while it is held.
    let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, len) };
    array.py().detach(|| device.upload_bytes(dtype, shape, bytes)).or_raise(array.py())
}

/// Waits for the tensor, and copies it to a new array.
pub fn download<'py>(py: Python<'py>, tensor: &host::Tensor) -> PyResult<Bound<'py, PyAny>> {
    // NumPy has no `bf16`, and `f32` holds every value of it.
    let pack = || match tensor.dtype() {
        DType::BF16 => tensor.cast(DType::F32)?.contiguous(),
        _ => tensor.contiguous(),
    };
    let packed = py.detach(pack).or_raise(py)?;
    let array = call_half(py, "_arrays", "empty", (packed.shape(), packed.dtype().name()))?;
    let (address, len) = bytes_of(&array)?;
    waiting::for_tensor(py, &packed)?;
    // SAFETY: the array is new, so nothing else refers to its bytes.
    let bytes = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) };
    py.detach(move || packed.read_into(bytes)).or_raise(py)?;
    Ok(array)
}
