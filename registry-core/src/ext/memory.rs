//! The `pool`, `pinned` and `native-handle` extensions.

use serde::{Deserialize, Serialize};

use crate::{DType, Device, DeviceError};

/// A device that keeps freed buffers for reuse.
pub trait Pooled: Device {
    /// Gives them back to the driver.
    fn trim(&self) -> Result<(), DeviceError>;
}

/// A device that transfers faster to and from host memory of its own.
pub trait Pinned: Device {
    /// Host memory, which stays at one address until it is dropped.
    type HostBuffer: AsMut<[u8]> + Send + 'static;

    /// `bytes` of initialised host memory, aligned to 8 bytes or more, which `write` and `read`
    /// recognise by its address. The host drops it before the device.
    fn alloc_host(&self, bytes: usize) -> Result<Self::HostBuffer, DeviceError>;

    /// Makes pages of the host's own as quick as those of `alloc_host`, until the result is dropped.
    /// The host drops it before the device, and does without if this fails.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `start` are whole pages, which stay mapped as they are until then.
    unsafe fn pin(&self, start: *mut u8, len: usize) -> Result<Box<dyn Send>, DeviceError> {
        let _ = (start, len);
        Err(DeviceError::Unsupported("pinning the host's own memory".into()))
    }
}

/// A device whose memory other libraries in the process can share.
pub trait NativeHandles: Device {
    /// The queue that this device's work runs on.
    fn queue(&self) -> NativeQueue;

    /// The device address of `buffer`, for work that the caller orders after this queue's.
    ///
    /// That work may still be running when the buffer is dropped, so a buffer whose address has
    /// been taken is not reused until the whole device has been idle.
    fn address(&self, buffer: &Self::Buffer) -> Result<u64, DeviceError>;

    /// A read-only buffer over another library's memory. `release` is called once the buffer has
    /// been dropped and the work that reads it is done, or at once on an error.
    ///
    /// # Safety
    ///
    /// `address` is a multiple of 16, and starts `len` elements on this device that stay allocated
    /// until `release` is called.
    unsafe fn import(
        &self,
        address: u64,
        dtype: DType,
        len: usize,
        release: Box<dyn FnOnce() + Send>,
    ) -> Result<Self::Buffer, DeviceError>;

    /// Makes later work on `stream` wait for the work queued here so far.
    ///
    /// # Safety
    ///
    /// `stream` is a live queue of the same API and device.
    unsafe fn precede(&self, stream: u64) -> Result<(), DeviceError>;
}

/// A device's queue, in the terms of its own API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NativeQueue {
    /// The API, such as `cuda`.
    pub api: String,
    /// The device's number in that API, in this process.
    pub ordinal: u32,
    /// The queue's handle.
    pub stream: u64,
}
