//! DLPack, both ways.
//!
//! A device that shares its memory takes and gives CUDA arrays as they lie, and orders the work
//! with events. Every other device goes through host memory, and says so.

mod abi;
mod export;
mod import;
mod read_only;

use std::ffi::CString;

pub use export::{Wish, export};
pub use import::import;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use registry_host::{self as host, DeviceError, NativeQueue};

use crate::calling::python_half;
use crate::error;

/// A device as DLPack names it: its type and its number.
type Place = (i32, i32);

pub const HOST: Place = (abi::CPU, 0);

/// The device's CUDA queue, or a sentence on why it must copy.
fn queue_of(py: Python<'_>, device: &host::Device) -> PyResult<Result<NativeQueue, String>> {
    match device.native_queue() {
        Ok(queue) if queue.api == "cuda" => Ok(Ok(queue)),
        Ok(queue) => Ok(Err(format!("{}: it must copy, as it uses {}", device.id(), queue.api))),
        Err(why) if matches!(why.device_error(), Some(DeviceError::Unsupported(_))) => {
            Ok(Err(why.to_string()))
        }
        Err(failure) => Err(error::exception(py, &failure)),
    }
}

/// Where the device's exports are.
pub fn place_of(py: Python<'_>, device: &host::Device) -> PyResult<Place> {
    Ok(queue_of(py, device)?.map_or(HOST, |queue| (abi::CUDA, queue.ordinal as i32)))
}

/// Lets a copy go ahead unless `copy` forbids it. One that is a `surprise` gets a warning.
fn permit_copy(py: Python<'_>, copy: Option<bool>, why: &str, surprise: bool) -> PyResult<()> {
    match copy {
        Some(false) => Err(PyBufferError::new_err(format!("{why}, and copy=False forbids that"))),
        None if surprise => {
            let text = CString::new(format!("{why}. Pass copy=True to accept that."))?;
            PyErr::warn(py, &python_half(py, "_errors", "CopyWarning")?, &text, 1)
        }
        _ => Ok(()),
    }
}

/// The strides of row-major order.
fn packed_strides(shape: &[usize]) -> Vec<isize> {
    let mut strides = vec![1isize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1) as isize);
    }
    strides
}
