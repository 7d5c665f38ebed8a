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
        _dtype: DType,
        _len: usize,
        release: Box<dyn FnOnce() + Send>,
    ) -> Result<Buffer, DeviceError> {
        if let Err(lost) = self.queue.alive() {
            release();
            return Err(lost);
        }
        Ok(Buffer::foreign(address, self.notifier.clone(), release))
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
