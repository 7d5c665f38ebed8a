//! Where one physical device's figures come from.

use std::path::PathBuf;
use std::time::Duration;

use registry_core::ext::Metrics;
use registry_core::{BackendEntry, Reason};

use super::Reading;
use crate::Device;
use crate::discovery::faults::presentable;
use crate::discovery::identity::{is_native, physical_devices};
use crate::discovery::probe::describe;
use crate::discovery::route::Route;
use crate::registry::Snapshot;
use crate::worker::{Request, Worker};

pub(super) struct Watched {
    /// Its routes, the native one first.
    entries: Vec<BackendEntry>,
    /// The routes that may have figures, in the same order. Only the first is asked.
    sources: Vec<Source>,
}

struct Source {
    route: Route,
    /// `None` where there is no worker, and the route was probed in this process too.
    program: Option<PathBuf>,
    timeout: Duration,
    worker: Option<Worker>,
}

impl Watched {
    pub fn group(snapshot: &Snapshot, entries: Vec<BackendEntry>) -> Vec<Self> {
        let prober = &snapshot.discovery.prober;
        let source = |entry: &BackendEntry| {
            let route = snapshot.route(entry)?;
            Some(Source {
                program: prober.programs.serving(&route.origin),
                route,
                timeout: prober.timeout,
                worker: None,
            })
        };
        let watch = |device: crate::PhysicalDevice| {
            let mut entries: Vec<_> =
                entries.iter().filter(|entry| device.routes.contains(&entry.id)).cloned().collect();
            entries.sort_by_key(|entry| !is_native(entry));
            Self { sources: entries.iter().filter_map(source).collect(), entries }
        };
        physical_devices(&entries).into_iter().map(watch).collect()
    }

    pub fn read(&mut self, open: &[Device]) -> Reading {
        let (mut metrics, error) = match self.sample() {
            Ok(metrics) => (metrics, None),
            Err(reason) => (Metrics::default(), Some(presentable(&reason))),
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
        while let Some(source) = self.sources.first_mut() {
            if let Some(metrics) = source.sample()? {
                return Ok(metrics);
            }
            self.sources.remove(0);
        }
        Ok(Metrics::default())
    }
}

impl Source {
    fn sample(&mut self) -> Result<Option<Metrics>, Reason> {
        let Some(program) = &self.program else { return self.route.sample_here() };
        let request = || Request::Sample { route: Box::new(self.route.clone()) };
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => Worker::start(program, &self.route.driver.env, &request(), self.timeout)?,
        };
        let answer: Result<Option<Metrics>, Reason> =
            worker.ask(&(), &describe(&self.route.driver))?;
        // After a failure the driver starts afresh, as some never recover within a process.
        self.worker = answer.is_ok().then_some(worker);
        answer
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
