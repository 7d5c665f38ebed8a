//! Watches one route's device without opening it.

use std::path::PathBuf;
use std::time::Duration;

use registry_core::ext::Metrics;
use registry_core::{BackendEntry, Cause, Identity, Reason};

use crate::faults::presentable;
use crate::plugins::load::with_factory;
use crate::probe::Prober;
use crate::route::{Route, describe};
use crate::wire::Json;
use crate::worker::{Request, Worker};

/// Reads a device's figures through one route, in a worker if there is one.
pub struct Sensor {
    route: Route,
    /// `None` where there is no worker, and the route was probed in this process too.
    program: Option<PathBuf>,
    timeout: Duration,
    worker: Option<Worker>,
}

impl Sensor {
    pub(crate) fn new(route: Route, prober: &Prober) -> Self {
        let program = prober.programs.serving(&route.origin);
        Self { route, program, timeout: prober.timeout, worker: None }
    }

    /// The device's figures, or `None` if its backend has none.
    pub fn sample(&mut self) -> Result<Option<Metrics>, Reason> {
        self.ask().map_err(|reason| presentable(&reason))
    }

    fn ask(&mut self) -> Result<Option<Metrics>, Reason> {
        let Some(program) = &self.program else { return self.route.sample_here() };
        let request = || Request::Sample { route: Box::new(self.route.clone()) };
        let mut worker = match self.worker.take().filter(Worker::is_ours) {
            Some(worker) => worker,
            None => Worker::start(program, &self.route.driver.env, &request(), self.timeout)?,
        };
        let Json(answer) = worker.ask(&(), &describe(&self.route.driver))?;
        // After a failure the driver starts afresh, as some never recover within a process.
        self.worker = matches!(answer, Ok(Some(_))).then_some(worker);
        answer
    }

    /// Whether one [`probe`](Self::probe) answers for both.
    pub fn shares_driver(&self, other: &Self) -> bool {
        self.route.origin == other.route.origin && self.route.driver == other.route.driver
    }

    /// Fails unless a [`probe`](Self::probe) of its driver found the device. This is the only sign
    /// of life that a backend with no figures gives.
    pub fn check_presence(&self, probed: &Result<Vec<BackendEntry>, Reason>) -> Result<(), Reason> {
        let present = probed.as_ref().map_err(Reason::clone).and_then(|entries| {
            let found = entries.iter().find(|entry| is_same(&self.route.identity, entry));
            let gone = || {
                let message = format!("{} no longer has the device", describe(&self.route.driver));
                Reason::new(Cause::NoDevice {}, message).retryable()
            };
            found.ok_or_else(gone)?.reason().cloned().map_or(Ok(()), Err)
        });
        match present {
            // A device that another process holds is there, and at work.
            Err(reason) if matches!(*reason.cause, Cause::DeviceBusy {}) => Ok(()),
            present => present.map_err(|reason| presentable(&reason)),
        }
    }

    /// Asks the driver for its devices again, which may make a context on each of them.
    pub fn probe(&self) -> Result<Vec<BackendEntry>, Reason> {
        let Route { origin, config, driver, .. } = self.route.clone();
        let Some(program) = &self.program else {
            return with_factory(&origin, &config, |factory| factory.discover(&driver));
        };
        // A new process each time, since drivers fix their list of devices as they start.
        let (request, driver) = (Request::Discover { origin, config, driver }, &self.route.driver);
        let mut worker = Worker::start(program, &driver.env, &request, self.timeout)?;
        worker.receive(&describe(driver)).and_then(|Json(answer)| answer)
    }
}

fn is_same(wanted: &Identity, entry: &BackendEntry) -> bool {
    match (&wanted.uid, &wanted.pci) {
        (Some(_), _) => entry.device_uid == wanted.uid,
        (None, Some(_)) => entry.pci == wanted.pci,
        (None, None) => entry.device_index == wanted.index,
    }
}
