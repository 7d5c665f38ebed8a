//! Watching devices.

mod missing;
mod sampler;
mod throttle;
mod watched;

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use missing::Missing;
use registry_core::Reason;
use registry_core::ext::Metrics;
use registry_discovery::select::{self, Survey};
pub use sampler::Sampler;
use serde::{Deserialize, Serialize};
use watched::Watched;

use crate::{BackendEntry, Device, Query, Registry, Result, Skipped};
use registry_runtime::WeakDevice;

/// Reads the memory, load, temperature and power of physical devices.
///
/// It opens no device and makes no context. Each device is read in a worker, as it was probed, so
/// a driver that crashes or hangs gives a reading with an error, and is tried again at the next.
/// A device whose backend has no figures is probed again instead, to see that it is still there:
/// at each sample if it is a CPU, and otherwise at most every 30 s.
///
/// ```
/// let registry = registry_host::Registry::new();
/// let sample = registry_host::Monitor::new(&registry, "cpu")?.sample();
/// assert_eq!(sample.devices[0].id, "cpu:0");
/// # Ok::<(), registry_host::Error>(())
/// ```
pub struct Monitor {
    watched: Vec<Watched>,
    missing: Missing,
    tracked: Vec<WeakDevice>,
}

/// The devices at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// When it was taken, in seconds since 1970.
    pub time: f64,
    /// One reading for each physical device.
    pub devices: Vec<Reading>,
}

/// One physical device at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reading {
    /// The id of its first route.
    pub id: String,
    /// Its UUID.
    pub uid: Option<String>,
    /// Its name.
    pub name: Option<String>,
    /// Its figures. The pool's are known only for devices given to [`Monitor::track`].
    #[serde(flatten)]
    pub metrics: Metrics,
    /// Why it could not be read this time.
    pub error: Option<Reason>,
}

impl Monitor {
    /// Watches the physical device behind each ready route that meets the query, such as `all`.
    pub fn new(registry: &Registry, query: impl Into<Query>) -> Result<Self> {
        let query = query.into();
        let entries = registry.select_all(query.clone())?;
        Ok(Self::of(registry, query, &entries, Vec::new()))
    }

    /// As [`new`](Self::new), for alerting: what is down is not an error, but has a reading with
    /// its Reason, and is looked for again in later samples. That covers a broken driver or card, and
    /// a part of the selector that nothing meets.
    pub fn with_outages(registry: &Registry, query: impl Into<Query>) -> Result<Self> {
        let query = query.into();
        let Survey { chosen, down, .. } = select::survey(&*registry.snapshot(), &query)?;
        Ok(Self::of(registry, query, &chosen, down))
    }

    fn of(registry: &Registry, query: Query, entries: &[BackendEntry], down: Vec<Skipped>) -> Self {
        let mut watched = Vec::new();
        Watched::add(&mut watched, &registry.snapshot(), entries);
        Self { watched, missing: Missing::new(registry, query, down), tracked: Vec::new() }
    }

    /// Adds what an open device knows to its physical device's readings: the use and peak of its
    /// buffer pool, and a PJRT client's memory statistics. This doesn't keep the device open.
    pub fn track(&mut self, device: &Device) {
        self.tracked.retain(|known| known.upgrade().is_some_and(|known| known != *device));
        self.tracked.push(device.downgrade());
    }

    /// Reads every device now, side by side.
    pub fn sample(&mut self) -> Sample {
        self.missing.retry(&mut self.watched);
        let began = Instant::now();
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let open: Vec<Device> = self.tracked.iter().filter_map(WeakDevice::upgrade).collect();
        let mut devices: Vec<Reading> = std::thread::scope(|scope| {
            let threads: Vec<_> = self
                .watched
                .iter_mut()
                .map(|watched| scope.spawn(|| watched.read(&open, began)))
                .collect();
            let join = |thread: std::thread::ScopedJoinHandle<'_, Reading>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().map(join).collect()
        });
        devices.extend(self.missing.readings());
        Sample { time, devices }
    }
}
