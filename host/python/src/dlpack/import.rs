//! `Device.from_dlpack`.

use pyo3::exceptions::{PyBufferError, PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use registry_host::{self as host, DType};

use super::abi::{self, Array};
use super::{HOST, Place, permit_copy, queue_of, read_only};
use crate::calling::{call, call_half};
use crate::error::OrRaise;
use crate::handle::Tensor;
use crate::process::Local;
use crate::waiting;

fn is_on_host(place: Place) -> bool {
    matches!(place.0, abi::CPU | abi::CUDA_HOST)
}

fn is_on_gpu(place: Place, ordinal: u32) -> bool {
    matches!(place.0, abi::CUDA | abi::CUDA_MANAGED) && place.1 == ordinal as i32
}

pub fn import(
    device: &host::Device,
    source: &Bound<'_, PyAny>,
    copy: Option<bool>,
) -> PyResult<host::Tensor> {
    let py = source.py();
    if let Ok(own) = source.cast::<Tensor>()
        && let own = own.get().host(py)?
        && own.device() == device
    {
        return if copy == Some(true) {
            py.detach(|| own.copied()).or_raise(py)
        } else {
            Ok(own.clone())
        };
    }
    let Some(ask_place) = source.getattr_opt("__dlpack_device__")? else {
        let kind = source.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "from_dlpack: {kind} has no `__dlpack_device__`"
        )));
    };
    let place: Place = call(&ask_place, (), None)?.extract()?;
    let why = match queue_of(py, device)? {
        Ok(queue) if is_on_gpu(place, queue.ordinal) => {
            return shared(device, source, &queue, copy);
        }
        Ok(_) => format!("{}: it must copy, as the array is on another device", device.id()),
        Err(why) => why,
    };
    permit_copy(py, copy, &why, !is_on_host(place) || device.worker_pid().is_some())?;
    let keywords = PyDict::new(py);
    let capsule = if is_on_host(place) {
        ask(source, &keywords)?
    } else {
        keywords.set_item("max_version", abi::VERSION)?;
        keywords.set_item("dl_device", HOST)?;
        keywords.set_item("copy", true)?;
        call(&source.getattr("__dlpack__")?, (), Some(&keywords)).map_err(|refusal| {
            if !refusal.is_instance_of::<PyException>(py) {
                return refusal;
            }
            let error = PyBufferError::new_err(format!("{why}: move the array to the host first"));
            error.set_cause(py, Some(refusal));
            error
        })?
    };
    let (array, _loan) = abi::consume(&capsule)?;
    from_host(py, device, &array)
}

/// Calls `__dlpack__`, which before DLPack 1.0 took no version.
fn ask<'py>(
    source: &Bound<'py, PyAny>,
    keywords: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    let versioned = keywords.copy()?;
    versioned.set_item("max_version", abi::VERSION)?;
    match call(&source.getattr("__dlpack__")?, (), Some(&versioned)) {
        Err(refusal) if refusal.is_instance_of::<PyTypeError>(source.py()) => {
            call(&source.getattr("__dlpack__")?, (), Some(keywords))
        }
        answer => answer,
    }
}

fn misplaced(array: &Array) -> PyErr {
    let place = array.place;
    PyBufferError::new_err(format!("the capsule is on the device {place:?}, not the one asked for"))
}

fn shared(
    device: &host::Device,
    source: &Bound<'_, PyAny>,
    queue: &host::NativeQueue,
    copy: Option<bool>,
) -> PyResult<host::Tensor> {
    let py = source.py();
    // The producer makes our stream wait for its work.
    let keywords = PyDict::new(py);
    keywords.set_item("stream", queue.stream)?;
    let (array, loan) = abi::consume(&ask(source, &keywords)?)?;
    if !is_on_gpu(array.place, queue.ordinal) {
        return Err(misplaced(&array));
    }
    let loan = (read_only::mark(py, &array), Local::new(loan));
    let Array { address, dtype, shape, strides, .. } = array;
    let size = dtype.size();
    if address.is_multiple_of(size as u64) || shape.contains(&0) {
        let borrow = move || {
            // SAFETY: the loan keeps the array allocated, and its producer has ordered its work.
            let tensor = unsafe { device.import(address, dtype, &shape, &strides, loan)? };
            if copy == Some(true) { tensor.copied() } else { Ok(tensor) }
        };
        return py.detach(borrow).or_raise(py);
    }
    // No kernel can load such elements, and no op reinterprets bytes, so they visit the host.
    let why = format!("{dtype} elements at the odd address {address:#x} must be copied");
    permit_copy(py, copy, &why, true)?;
    let byte_shape = [&shape[..], &[size]].concat();
    let steps: Vec<_> =
        strides.iter().map(|by| by.saturating_mul(size as isize)).chain([1]).collect();
    // SAFETY: as above, for the same bytes.
    let bytes = py.detach(move || unsafe {
        device.import(address, DType::U8, &byte_shape, &steps, loan)?.contiguous()
    });
    let bytes = bytes.or_raise(py)?;
    waiting::for_tensor(py, &bytes)?;
    py.detach(move || device.upload_bytes(dtype, shape, &bytes.to_bytes()?)).or_raise(py)
}

/// Uploads an array in host memory, which NumPy packs if it is strided.
fn from_host(py: Python<'_>, device: &host::Device, array: &Array) -> PyResult<host::Tensor> {
    let Array { address, place, dtype, shape, strides, .. } = array;
    if !is_on_host(*place) {
        return Err(misplaced(array));
    }
    let bits = call_half(py, "_arrays", "bits_at", (address, dtype.size(), shape, strides))?;
    crate::arrays::upload_packed(device, &bits, *dtype)
}
