//! The `metrics`, `pool`, `pinned` and `native-handle` extensions.

use registry_core::ext::{DeviceMetrics, Metrics, NativeHandles, NativeQueue, Pinned, Pooled};
use registry_core::{DType, DeviceError};

use super::{Buffer, CudaDevice, PinnedBuffer};

impl DeviceMetrics for CudaDevice {
    fn sample(&self) -> Result<Metrics, DeviceError> {
        let (free, total) = self.queue.enter()?.memory_info()?;
        let pool = self.heap.usage();
        let mut metrics = Metrics::default();
        metrics.mem_total = Some(total);
        metrics.mem_used = Some(total.saturating_sub(free));
        metrics.mem_free = Some(free);
        metrics.pool_used = Some(pool.used);
        metrics.pool_cached = Some(pool.cached);
        metrics.pool_peak = Some(pool.peak);
        metrics.kernels_compiled = Some(self.compiler.kernels_compiled());
        Ok(metrics)
    }
}

impl Pooled for CudaDevice {
    fn trim(&self) -> Result<(), DeviceError> {
        self.transfers.trim();
        self.heap.trim()
    }
}

impl Pinned for CudaDevice {
    type HostBuffer = PinnedBuffer;

    fn alloc_host(&self, bytes: usize) -> Result<PinnedBuffer, DeviceError> {
        self.transfers.alloc_pinned(&self.queue.enter()?, bytes)
    }

    unsafe fn pin(&self, start: *mut u8, len: usize) -> Result<Box<dyn Send>, DeviceError> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.transfers.pin(&self.queue.enter()?, start, len) }
    }
}

impl CudaDevice {
    /// A kernel that met a misaligned or foreign address would end the context for every library.
    fn check_foreign(&self, address: u64, bytes: u64) -> Result<(), DeviceError> {
        let current = self.queue.enter()?;
        let refuse = |why: String| Err(DeviceError::Invalid(why));
        if !address.is_multiple_of(16) {
            return refuse(format!("the address {address:#x} is not a multiple of 16"));
        }
        for end in [address, address.saturating_add(bytes.saturating_sub(1))] {
            match current.ordinal_of(end)? {
                Some(ordinal) if ordinal == self.ordinal => {}
                Some(other) => {
                    let own = self.ordinal;
                    return refuse(format!("{end:#x} is on CUDA device {other}, not on {own}"));
                }
                None => return refuse(format!("{end:#x} is not an address of CUDA memory")),
            }
        }
        Ok(())
    }
}

impl NativeHandles for CudaDevice {
    fn queue(&self) -> NativeQueue {
        let mut queue = NativeQueue::default();
        queue.api = "cuda".into();
        queue.ordinal = self.ordinal;
        queue.stream = self.queue.stream();
        queue
    }

    fn address(&self, buffer: &Buffer) -> Result<u64, DeviceError> {
        self.queue.alive().map(|()| buffer.share())
    }

    unsafe fn import(
        &self,
        address: u64,
        dtype: DType,
        len: usize,
        release: Box<dyn FnOnce() + Send>,
    ) -> Result<Buffer, DeviceError> {
        let bytes = (len * dtype.size()) as u64;
        if let Err(refusal) = self.check_foreign(address, bytes) {
            release();
            return Err(refusal);
        }
        Ok(Buffer::foreign(address, bytes, self.notifier.clone(), release))
    }

    unsafe fn precede(&self, stream: u64) -> Result<(), DeviceError> {
        if stream == self.queue.stream() {
            return self.queue.alive();
        }
        let current = self.queue.enter()?;
        let event = current.event()?;
        event.record(&current)?;
        // SAFETY: the caller vouches for the stream.
        unsafe { event.hold_back(&current, stream) }
    }
}
