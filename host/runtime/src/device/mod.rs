//! An open device.

mod key;
mod memory;
mod request;
mod run;
mod sharing;
mod wait;

use std::fmt;
use std::sync::{Arc, Weak};

pub(crate) use key::Key;
pub use memory::HostMemory;
pub(crate) use memory::{CHUNK_BYTES, Storage};
use registry_core::ext::Metrics;
use registry_core::loader::DeviceHandle;
use registry_core::{BackendEntry, DType, DeviceError};
pub(crate) use request::Request;
pub use run::Support;

use crate::program::{KernelCache, PlanCache};
use crate::{Error, OpenOptions, Result};

/// An open device: one in-order queue, and the memory of its tensors.
///
/// Clones share the device, and any thread may use it. It closes when the last clone and the last
/// of its tensors are dropped. Two devices are equal if one is a clone of the other.
///
/// ```
/// let device = registry_host::Registry::new().open("cpu")?;
/// assert_eq!(device.id(), "cpu:0");
/// let x = device.upload(&[1.0f32, -2.0], [2])?;
/// let y = std::thread::spawn(move || x.relu()).join().unwrap()?;
/// assert_eq!(y.to_vec::<f32>()?, [1.0, 0.0]);
/// # Ok::<(), registry_host::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<Shared>);

/// A [`Device`] that doesn't keep it open.
#[derive(Clone)]
#[doc(hidden)]
pub struct WeakDevice(Weak<Shared>);

impl WeakDevice {
    #[doc(hidden)]
    pub fn upgrade(&self) -> Option<Device> {
        self.0.upgrade().map(Device)
    }
}

struct Shared {
    entry: BackendEntry,
    handle: DeviceHandle,
    budget: Option<memory::Budget>,
    kernels: KernelCache,
    plans: PlanCache,
    worker_pid: Option<u32>,
}

impl Device {
    #[doc(hidden)]
    pub fn new(entry: BackendEntry, handle: DeviceHandle, options: &OpenOptions) -> Self {
        Self::hosted(entry, handle, options, None)
    }

    /// A device that lives in the worker with this process id, if there is one.
    #[doc(hidden)]
    pub fn hosted(
        entry: BackendEntry,
        handle: DeviceHandle,
        options: &OpenOptions,
        worker_pid: Option<u32>,
    ) -> Self {
        Self(Arc::new(Shared {
            entry,
            handle,
            budget: options.memory_limit.map(memory::Budget::new),
            kernels: KernelCache::new(),
            plans: PlanCache::new(),
            worker_pid,
        }))
    }

    #[doc(hidden)]
    pub fn handle(&self) -> &DeviceHandle {
        &self.0.handle
    }

    #[doc(hidden)]
    pub fn downgrade(&self) -> WeakDevice {
        WeakDevice(Arc::downgrade(&self.0))
    }

    pub(crate) fn kernels(&self) -> &KernelCache {
        &self.0.kernels
    }

    /// The route that this device was opened through, as discovery reported it.
    pub fn entry(&self) -> &BackendEntry {
        &self.0.entry
    }

    /// That route's id, such as `cuda:0`.
    pub fn id(&self) -> &str {
        &self.0.entry.id
    }

    /// The process id of an [isolated](OpenOptions::isolate) device's worker, or `None` for a device
    /// in this process. Once the device is lost, the system may give that id to another process.
    pub fn worker_pid(&self) -> Option<u32> {
        self.0.worker_pid
    }

    /// The device's current figures. Those that its backend doesn't report are `None`.
    pub fn metrics(&self) -> Result<Metrics> {
        match self.handle().sample() {
            Err(DeviceError::Unsupported(_)) => Ok(Metrics::default()),
            sample => sample.map_err(|error| self.error(error)),
        }
    }

    /// Gives the memory of dropped tensors back to the driver.
    pub fn trim(&self) -> Result<()> {
        // Kernels may hold scratch memory of their own.
        self.0.plans.clear();
        self.0.kernels.clear();
        self.handle().trim().map_err(|error| self.error(error))
    }

    #[cold]
    pub(crate) fn error(&self, error: DeviceError) -> Error {
        Error::Device { device: self.id().to_owned(), error }
    }

    #[doc(hidden)]
    pub fn require(&self, dtype: DType) -> Result<()> {
        if self.entry().dtypes.contains(&dtype) {
            return Ok(());
        }
        Err(Error::MissingDType { device: self.id().to_owned(), dtype })
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.id())
    }
}
