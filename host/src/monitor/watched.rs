//! Where one physical device's figures come from.

use std::sync::Arc;
use std::time::Instant;

use registry_core::ext::Metrics;
use registry_core::sync::Mutex;
use registry_core::{BackendEntry, Reason};
use registry_discovery::identity::{is_native, physical_devices};
use registry_discovery::{Sensor, Snapshot};

use super::Reading;
use super::throttle::{Throttle, is_costly};
use crate::Device;

pub(super) struct Watched {
    /// Its routes, the native one first.
    pub entries: Vec<BackendEntry>,
    /// A sensor for each of those.
    sensors: Vec<Sensor>,
    /// How many of the first sensors have turned out to have no figures.
    without_figures: usize,
    /// When it was found. An earlier probe says nothing about it.
    found: Instant,
    /// For a device that no route has figures for. The first sensor's driver has only one.
    probes: Arc<Mutex<Probes>>,
}

/// The probes of one driver.
#[derive(Default)]
struct Probes {
    throttle: Throttle,
    /// When the last one ended, and what it said.
    last: Option<(Instant, Result<Vec<BackendEntry>, Reason>)>,
}

impl Watched {
    /// Adds the physical devices behind `entries` to `watched`.
    pub fn add(watched: &mut Vec<Self>, snapshot: &Snapshot, entries: &[BackendEntry]) {
        for device in physical_devices(entries) {
            let mut entries: Vec<_> =
                entries.iter().filter(|entry| device.routes.contains(&entry.id)).cloned().collect();
            entries.sort_by_key(|entry| !is_native(entry));
            let sensors: Vec<_> =
                entries.iter().filter_map(|entry| snapshot.sensor(entry)).collect();
            let sibling = watched.iter().find(|other| {
                other.sensors.first().zip(sensors.first()).is_some_and(|(a, b)| a.shares_driver(b))
            });
            let probes = sibling.map(|sibling| Arc::clone(&sibling.probes)).unwrap_or_default();
            watched.push(Self {
                entries,
                sensors,
                without_figures: 0,
                found: Instant::now(),
                probes,
            });
        }
    }

    /// Its part of the sample that `began` then.
    pub fn read(&mut self, open: &[Device], began: Instant) -> Reading {
        let (mut metrics, error) = match self.sample(began) {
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

    fn sample(&mut self, began: Instant) -> Result<Metrics, Reason> {
        while let Some(sensor) = self.sensors.get_mut(self.without_figures) {
            if let Some(metrics) = sensor.sample()? {
                return Ok(metrics);
            }
            self.without_figures += 1;
        }
        self.check_presence(began).map(|()| Metrics::default())
    }

    fn check_presence(&self, began: Instant) -> Result<(), Reason> {
        let Some(sensor) = self.sensors.first() else { return Ok(()) };
        let mut probes = self.probes.lock();
        let Probes { throttle, last } = &mut *probes;
        if last.as_ref().is_none_or(|(ended, _)| *ended < began) {
            throttle.run(|| {
                let probed = sensor.probe();
                let costly = probed.iter().flatten().chain(&self.entries).any(is_costly);
                *last = Some((Instant::now(), probed));
                costly
            });
        }
        match last {
            Some((ended, probed)) if *ended >= self.found => sensor.check_presence(probed),
            _ => Ok(()),
        }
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
