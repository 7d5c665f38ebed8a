//! The open device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pulp::Arch;
use registry_core::ext::{DeviceMetrics, Extensions, Metrics, Pooled};
use registry_core::{DType, Device, DeviceError, Dispatch, Faults, OpSpec, Prepared};

use crate::memory::{Address, Buffer, Pool};
use crate::ops::Kernel;
use crate::system::{System, Ticks};
use crate::workers::Workers;

/// The host's processors. Each call finishes its work before it returns, so calls from different
/// threads run side by side: the host never lets one write a buffer that another uses.
pub struct CpuDevice {
    pub(crate) arch: Arch,
    pub(crate) workers: Workers,
    pub(crate) pool: Arc<Pool>,
    faults: AtomicU32,
    kernels_compiled: AtomicU64,
    system: System,
    last_ticks: Mutex<Option<Ticks>>,
}

impl CpuDevice {
    pub(crate) fn new(system: System, threads: usize, memory_limit: Option<u64>) -> Self {
        Self {
            arch: Arch::new(),
            workers: Workers::new(threads),
            pool: Pool::new(system.clone(), memory_limit),
            faults: AtomicU32::new(0),
            kernels_compiled: AtomicU64::new(0),
            system,
            last_ticks: Mutex::new(None),
        }
    }

    pub(crate) fn raise(&self, faults: Faults) {
        self.faults.fetch_or(faults.0, Ordering::Relaxed);
    }

    fn take_faults(&self) -> Result<(), DeviceError> {
        Faults(self.faults.swap(0, Ordering::Relaxed)).into_result()
    }

    /// # Safety
    ///
    /// Both addresses start `bytes` bytes, which don't overlap.
    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) {
        const CHUNK: usize = 1 << 16;
        self.workers.split(bytes.div_ceil(CHUNK), CHUNK / 4, &|chunks| {
            let (start, end) = (chunks.start * CHUNK, bytes.min(chunks.end * CHUNK));
            let (from, to) = (from.add(start).ptr::<u8>(), to.add(start).ptr());
            // SAFETY: each thread has its own part of the caller's ranges.
            unsafe { std::ptr::copy_nonoverlapping(from, to, end - start) };
        });
    }
}

impl Device for CpuDevice {
    type Buffer = Buffer;
    type Kernel = Kernel;

    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer, DeviceError> {
        self.pool.alloc(dtype, len, &self.workers)
    }

    fn write(&self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<(), DeviceError> {
        let to = buffer.range(offset, data.len())?;
        // SAFETY: the range is in the buffer, of which the caller can hold no slice.
        unsafe { self.copy(Address::of(data.as_ptr()), to, data.len()) };
        Ok(())
    }

    fn read(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<(), DeviceError> {
        self.take_faults()?;
        let from = buffer.range(offset, into.len())?;
        // SAFETY: as in `write`.
        unsafe { self.copy(from, Address::of(into.as_mut_ptr()), into.len()) };
        Ok(())
    }

    fn prepare(&self, op: &OpSpec) -> Result<Prepared<Kernel>, DeviceError> {
        let kernel = Kernel::new(op)?;
        self.kernels_compiled.fetch_add(1, Ordering::Relaxed);
        Ok(Prepared::new(kernel).any_layout())
    }

    fn submit(&self, dispatches: &[Dispatch<'_, Self>]) -> Result<(), DeviceError> {
        dispatches.iter().try_for_each(|dispatch| dispatch.kernel().run(self, dispatch))
    }

    fn wait(&self, _: Option<Duration>) -> Result<bool, DeviceError> {
        self.take_faults().map(|()| true)
    }

    fn extensions(&self) -> Extensions<Self> {
        Extensions::new().metrics().pool()
    }
}

impl Pooled for CpuDevice {
    fn trim(&self) -> Result<(), DeviceError> {
        self.pool.trim();
        Ok(())
    }
}

impl DeviceMetrics for CpuDevice {
    fn sample(&self) -> Result<Metrics, DeviceError> {
        let mut metrics = self.system.metrics(&mut self.last_ticks.lock());
        self.pool.report(&mut metrics);
        metrics.kernels_compiled = Some(self.kernels_compiled.load(Ordering::Relaxed));
        Ok(metrics)
    }
}
