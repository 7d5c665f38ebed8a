//! Tensors, and copying them to and from the caller's memory.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use registry_host::Tensor;

use crate::dtype::{self, rh_dtype};
use crate::error::{Failure, guard, rh_status};
use crate::handles::{rh_device, rh_tensor};
use crate::pointer::{array, array_mut, free, handle, one, out};

/// Copies `size` bytes of packed elements, in row-major order, to a new tensor. `shape` has the
/// lengths of its `rank` axes, and `size` must be exactly what they need. A rank of 0 is one number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_tensor_upload(
    device: *const rh_device,
    dtype: rh_dtype,
    shape: *const usize,
    rank: usize,
    data: *const c_void,
    size: usize,
    tensor: *mut *mut rh_tensor,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (tensor, device, shape, data) = unsafe {
            (
                out("tensor", tensor, null_mut())?,
                one("device", device)?,
                array("shape", shape, rank)?,
                array("data", data.cast::<u8>(), size)?,
            )
        };
        let uploaded = device.device.upload_bytes(dtype::from_code(dtype)?, shape, data)?;
        *tensor = handle(rh_tensor(uploaded));
        Ok(())
    })
}

/// Waits for the work that makes the tensor, and copies its elements to `data` in row-major order.
/// `size` must be that of rh_tensor_byte_size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_tensor_download(
    tensor: *const rh_tensor,
    data: *mut c_void,
    size: usize,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (tensor, data) =
            unsafe { (one("tensor", tensor)?, array_mut("data", data.cast::<u8>(), size)?) };
        let needed = byte_size(&tensor.0);
        if size != needed {
            return Err(Failure::shape(format!("{:?} has {needed} bytes, not {size}", tensor.0)));
        }
        Ok(tensor.0.read_into(data)?)
    })
}

/// Gives the type of the tensor's elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_tensor_dtype(
    tensor: *const rh_tensor,
    dtype: *mut rh_dtype,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (dtype, tensor) = unsafe { (out("dtype", dtype, 0)?, one("tensor", tensor)?) };
        *dtype = dtype::to_code(tensor.0.dtype())?;
        Ok(())
    })
}

/// Gives the number of axes and the length of each. `*shape` lasts until `tensor` is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_tensor_shape(
    tensor: *const rh_tensor,
    shape: *mut *const usize,
    rank: *mut usize,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (shape, rank, tensor) = unsafe {
            (out("shape", shape, null())?, out("rank", rank, 0)?, one("tensor", tensor)?)
        };
        (*shape, *rank) = (tensor.0.shape().as_ptr(), tensor.0.shape().len());
        Ok(())
    })
}

/// Gives the number of bytes in the tensor's elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_tensor_byte_size(
    tensor: *const rh_tensor,
    size: *mut usize,
) -> rh_status {
    guard(|| {
        // SAFETY: see the crate's contract.
        let (size, tensor) = unsafe { (out("size", size, 0)?, one("tensor", tensor)?) };
        *size = byte_size(&tensor.0);
        Ok(())
    })
}

/// Frees a tensor. Queued work that uses it is not affected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_tensor_free(tensor: *mut rh_tensor) {
    // SAFETY: see the crate's contract.
    unsafe { free(tensor) }
}

fn byte_size(tensor: &Tensor) -> usize {
    tensor.len() * tensor.dtype().size()
}
