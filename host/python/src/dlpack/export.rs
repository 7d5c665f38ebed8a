//! `Tensor.__dlpack__`.

use pyo3::exceptions::{PyBufferError, PyMemoryError, PyValueError};
use pyo3::prelude::*;
use registry_host as host;

use super::abi::{self, Array};
use super::{HOST, Place, packed_strides, permit_copy, queue_of, read_only};
use crate::error::OrRaise;
use crate::handle::is_plain_cpu;
use crate::waiting;

/// CUDA's name for its legacy default stream.
const LEGACY_STREAM: u64 = 1;
/// What DLPack asks of an allocation, and some consumers need to go without a copy.
const HOST_ALIGNMENT: usize = 256;

/// What a consumer asks for.
pub struct Wish {
    pub stream: Option<i128>,
    pub versioned: bool,
    pub dl_device: Option<Place>,
    pub copy: Option<bool>,
}

pub fn export<'py>(
    py: Python<'py>,
    tensor: &host::Tensor,
    wish: &Wish,
) -> PyResult<Bound<'py, PyAny>> {
    let device = tensor.device();
    let queue = queue_of(py, device)?.map(|queue| (abi::CUDA, queue.ordinal as i32));
    match (queue, wish.dl_device) {
        (Ok(own), asked) if asked.is_none_or(|asked| asked == own) => shared(py, tensor, own, wish),
        (queue, None | Some(HOST)) => {
            let why =
                queue.err().unwrap_or_else(|| format!("{}: it must copy to the host", device.id()));
            permit_copy(py, wish.copy, &why, wish.dl_device.is_none() && !is_plain_cpu(device))?;
            on_host(py, tensor, wish)
        }
        (queue, Some(asked)) => {
            let why = queue.err().unwrap_or_else(|| format!("the tensor is on {}", device.id()));
            Err(PyBufferError::new_err(format!(
                "{why}, so it can't export to the device {asked:?}"
            )))
        }
    }
}

fn shared<'py>(
    py: Python<'py>,
    tensor: &host::Tensor,
    place: Place,
    wish: &Wish,
) -> PyResult<Bound<'py, PyAny>> {
    let stream = match wish.stream {
        None => Some(LEGACY_STREAM),
        Some(-1) => None,
        Some(stream) => {
            Some(u64::try_from(stream).ok().filter(|&it| it != 0).ok_or_else(|| {
                PyValueError::new_err(format!("stream is None, -1, 1, 2 or a handle, not {stream}"))
            })?)
        }
    };
    // PyTorch has no negative strides, and ends the process when it is given one.
    let backwards =
        tensor.shape().iter().zip(tensor.strides()).any(|(&len, &by)| len > 1 && by < 0);
    if backwards {
        permit_copy(py, wish.copy, "a reversed view must be copied", false)?;
    }
    let mut copied = backwards || wish.copy == Some(true);
    // Asking for the address keeps the memory from being updated in place, so a copy doesn't ask.
    let read_only =
        !copied && read_only::is_marked(py, py.detach(|| tensor.address()).or_raise(py)?);
    if read_only && !wish.versioned {
        let why = "read-only memory must be copied, as a legacy capsule can't mark it";
        permit_copy(py, wish.copy, why, false)?;
        copied = true;
    }
    let lend = || {
        let tensor = if copied { tensor.copied()? } else { tensor.clone() };
        let address = tensor.address()?;
        if let Some(stream) = stream {
            // SAFETY: the protocol has the consumer pass a live stream of this device.
            unsafe { tensor.device().precede(stream)? };
        }
        Ok((tensor, address))
    };
    let (tensor, address) = py.detach(lend).or_raise(py)?;
    let strides = tensor.strides().iter().map(|by| by.abs()).collect();
    let (dtype, shape) = (tensor.dtype(), tensor.shape().into());
    let array = Array { address, place, dtype, shape, strides, read_only: read_only && !copied };
    abi::capsule(py, &array, Box::new(tensor), wish.versioned, copied)
}

fn on_host<'py>(
    py: Python<'py>,
    tensor: &host::Tensor,
    wish: &Wish,
) -> PyResult<Bound<'py, PyAny>> {
    let packed = py.detach(|| tensor.contiguous()).or_raise(py)?;
    let (dtype, shape) = (packed.dtype(), packed.shape().to_vec());
    let len = packed.len() * dtype.size();
    let mut memory = Vec::<u8>::new();
    let too_large = |_| PyMemoryError::new_err(format!("the host has no room for {len} bytes"));
    memory.try_reserve_exact(len + HOST_ALIGNMENT).map_err(too_large)?;
    let start = memory.as_ptr().addr().wrapping_neg() % HOST_ALIGNMENT;
    waiting::for_tensor(py, &packed)?;
    let read = || {
        memory.resize(start + len, 0);
        packed.read_into(&mut memory[start..])
    };
    py.detach(read).or_raise(py)?;
    let address = (memory.as_mut_ptr() as usize + start) as u64;
    let array = Array {
        address,
        place: HOST,
        dtype,
        strides: packed_strides(&shape),
        shape,
        read_only: false,
    };
    abi::capsule(py, &array, Box::new(memory), wish.versioned, true)
}
