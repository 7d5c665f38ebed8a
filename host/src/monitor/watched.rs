//! Where one physical device's figures come from.

use registry_core::ext::Metrics;
use registry_core::{BackendEntry, Reason};
use registry_discovery::identity::{is_native, physical_devices};
use registry_discovery::{Sensor, Snapshot};

use super::Reading;
use super::throttle::Throttle;
use crate::{Device, PhysicalDevice};

pub(super) struct Watched {
    /// Its routes, the native one first.
    pub entries: Vec<BackendEntry>,
    /// A sensor for each of those.
    sensors: Vec<Sensor>,
    /// How many of the first sensors have turned out to have no figures.
    without_figures: usize,
    /// What the last probe said, for a device that no route has figures for.
    presence: Result<(), Reason>,
    probes: Throttle,
}

impl Watched {
    pub fn group(snapshot: &Snapshot, entries: Vec<BackendEntry>) -> Vec<Self> {
        let watch = |device: PhysicalDevice| {
            let mut entries: Vec<_> =
                entries.iter().filter(|entry| device.routes.contains(&entry.id)).cloned().collect();
            entries.sort_by_key(|entry| !is_native(entry));
            Self {
                sensors: entries.iter().filter_map(|entry| snapshot.sensor(entry)).collect(),
                entries,
                without_figures: 0,
                presence: Ok(()),
                probes: Throttle::default(),
            }
        };
        physical_devices(&entries).into_iter().map(watch).collect()
    }

    pub fn read(&mut self, open: &[Device]) -> Reading {
        let (mut metrics, error) = match self.sample() {
            Ok(metrics) => (metrics, None),
            Err(reason) => (Metrics::default(), Some(reason)),
        };
        let first = &self.entries[0];
        let is_this = |device: &&Device| {
            let same_uid =
                first.device_uid.is_some() && device.entry().device_uid == first.device_uid;
            same_uid || self.entries.iter().any(|entry| entry.id == device.id())
        };
        // A device that has been lost has no pool to report.
        for own in open.iter().filter(is_this).filter_map(|device| device.metrics().ok()) {
            merge(&mut metrics, &own);
        }
        Reading {
            id: first.id.clone(),
            uid: first.device_uid.clone(),
            name: first.device_name.clone(),
            metrics,
            error,
        }
    }

    fn sample(&mut self) -> Result<Metrics, Reason> {
        while let Some(sensor) = self.sensors.get_mut(self.without_figures) {
            if let Some(metrics) = sensor.sample()? {
                return Ok(metrics);
            }
            self.without_figures += 1;
        }
        if let Some(sensor) = self.sensors.first() {
            self.probes.run(|| self.presence = sensor.check_presence());
        }
        self.presence.clone().map(|()| Metrics::default())
    }
}

/// Adds an open device's figures to those of its physical device.
fn merge(total: &mut Metrics, own: &Metrics) {
    let add = |total: &mut Option<u64>, own: Option<u64>| {
        *total = own.map(|own| own + total.unwrap_or(0)).or(*total)
    };
    add(&mut total.pool_used, own.pool_used);
    add(&mut total.pool_cached, own.pool_cached);
    add(&mut total.pool_peak, own.pool_peak);
    add(&mut total.kernels_compiled, own.kernels_compiled);
    if total.mem_total.is_none() {
        (total.mem_total, total.mem_used, total.mem_free) =
            (own.mem_total, own.mem_used, own.mem_free);
    }
}
