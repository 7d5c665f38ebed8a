//! Device memory, pinned host memory, and copies between them.

use std::sync::Arc;
use std::sync::atomic::AtomicPtr;

use registry_core::DeviceError;

use super::table::Core;
use super::{Current, Queue, code};

/// An allocation on the device. Dropping it waits for queued work.
pub struct DeviceMemory {
    address: u64,
    queue: Arc<Queue>,
}

impl DeviceMemory {
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let address = self.address;
        // SAFETY: the allocation is ours, and no work that uses it is left when this runs.
        self.queue.retire("cuMemFree", move |core| unsafe { (core.free)(address) });
    }
}

/// Page-locked host memory, zeroed at first and aligned for any type. Dropping it waits for queued
/// work.
pub struct HostMemory {
    start: *mut u8,
    queue: Arc<Queue>,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for HostMemory {}
// SAFETY: a shared reference gives out only a raw pointer.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        let start = AtomicPtr::new(self.start);
        // SAFETY: the allocation is ours, and no work that uses it is left when this runs.
        self.queue.retire("cuMemFreeHost", |core| unsafe { (core.host_free)(start.into_inner()) });
    }
}

/// Someone else's host memory, page-locked until this is dropped. That waits for queued work.
pub struct Registration {
    start: *mut u8,
    queue: Arc<Queue>,
}

// SAFETY: the pointer is only passed back to the driver.
unsafe impl Send for Registration {}

impl Drop for Registration {
    fn drop(&mut self) {
        let start = AtomicPtr::new(self.start);
        // SAFETY: the range is registered, and no work that uses it is left when this runs.
        self.queue.retire("cuMemHostUnregister", |core| unsafe {
            (core.host_unregister)(start.into_inner())
        });
    }
}

impl Current<'_> {
    /// The device's free and total bytes.
    pub fn memory_info(&self) -> Result<(u64, u64), DeviceError> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two sizes.
        let code = unsafe { (self.core().memory_info)(&mut free, &mut total) };
        self.queue.check("cuMemGetInfo", code).map(|()| (free as u64, total as u64))
    }

    /// Waits for every stream of the context, other libraries' too.
    ///
    /// `cuCtxSynchronize` would invalidate any graph capture that is under way, and the driver can't
    /// be asked whether there is one. `cuMemFree` makes the same wait, since it can't know which
    /// streams use a block, but it passes over those that are being captured.
    pub fn wait_for_every_stream(&self) -> Result<(), DeviceError> {
        let mut address = 0;
        // SAFETY: it writes one address.
        self.queue.check("cuMemAlloc", unsafe { (self.core().alloc)(&mut address, 1) })?;
        // SAFETY: nothing uses the byte, and it is freed again only if this fails.
        let free = move |core: &Core| unsafe { (core.free)(address) };
        let waited = self.queue.check("cuMemFree", free(self.core()));
        waited.inspect_err(|_| self.queue.retire("cuMemFree", free))
    }

    /// The ordinal of the device that holds `address`, or `None` if the driver doesn't know it.
    pub fn ordinal_of(&self, address: u64) -> Result<Option<u32>, DeviceError> {
        const DEVICE_ORDINAL: i32 = 9;
        let mut ordinal = -1i32;
        // SAFETY: for this attribute it writes one `int`, and it takes any address.
        match unsafe {
            (self.core().pointer_attribute)((&raw mut ordinal).cast(), DEVICE_ORDINAL, address)
        } {
            code::INVALID_VALUE => Ok(None),
            code => {
                self.queue.check("cuPointerGetAttribute", code).map(|()| ordinal.try_into().ok())
            }
        }
    }

    /// `bytes` on the device, aligned to 256.
    pub fn alloc(&self, bytes: u64) -> Result<DeviceMemory, DeviceError> {
        let mut address = 0;
        let size = usize::try_from(bytes).unwrap_or(usize::MAX).max(1);
        // SAFETY: it writes one address.
        match unsafe { (self.core().alloc)(&mut address, size) } {
            // A size beyond the address space is called invalid.
            code::OUT_OF_MEMORY | code::INVALID_VALUE => {
                let free = self.memory_info().ok().map(|(free, _)| free);
                Err(DeviceError::OutOfMemory { requested: bytes, free })
            }
            code => {
                self.queue.check("cuMemAlloc", code)?;
                Ok(DeviceMemory { address, queue: self.queue.clone() })
            }
        }
    }

    /// `len` bytes of pinned memory.
    pub fn alloc_host(&self, len: usize) -> Result<HostMemory, DeviceError> {
        let mut start = std::ptr::null_mut();
        // SAFETY: it writes one pointer.
        match unsafe { (self.core().host_alloc)(&mut start, len.max(1), 0) } {
            code::OUT_OF_MEMORY | code::INVALID_VALUE => {
                Err(DeviceError::OutOfMemory { requested: len as u64, free: None })
            }
            code => {
                self.queue.check("cuMemHostAlloc", code)?;
                // SAFETY: the allocation has at least `len` bytes.
                unsafe { start.write_bytes(0, len) };
                Ok(HostMemory { start, queue: self.queue.clone() })
            }
        }
    }

    /// Pins memory that the driver didn't allocate.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `start` stay mapped as they are until the result is dropped.
    pub unsafe fn register(&self, start: *mut u8, len: usize) -> Result<Registration, DeviceError> {
        // SAFETY: the caller vouches for the range.
        let code = unsafe { (self.core().host_register)(start, len, 0) };
        self.queue.check("cuMemHostRegister", code)?;
        Ok(Registration { start, queue: self.queue.clone() })
    }

    /// Queues a copy to the device.
    ///
    /// # Safety
    ///
    /// `len` bytes at `from` stay allocated and unchanged until the stream has passed the copy.
    pub unsafe fn upload(&self, to: u64, from: *const u8, len: usize) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for the host's side, and the driver checks the device's.
        let code = unsafe { (self.core().copy_to_device)(to, from, len, self.queue.stream) };
        self.queue.check("cuMemcpyHtoDAsync", code)
    }

    /// Queues a copy to the host.
    ///
    /// # Safety
    ///
    /// `len` bytes at `to` stay allocated and unused until the stream has passed the copy.
    pub unsafe fn download(&self, to: *mut u8, from: u64, len: usize) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for the host's side, and the driver checks the device's.
        let code = unsafe { (self.core().copy_to_host)(to, from, len, self.queue.stream) };
        self.queue.check("cuMemcpyDtoHAsync", code)
    }

    /// Queues the zeroing of the first four bytes of `memory`.
    pub fn clear_word(&self, memory: &DeviceMemory) -> Result<(), DeviceError> {
        // SAFETY: the driver checks the range.
        let code = unsafe { (self.core().set_words)(memory.address, 0, 1, self.queue.stream) };
        self.queue.check("cuMemsetD32Async", code)
    }
}
