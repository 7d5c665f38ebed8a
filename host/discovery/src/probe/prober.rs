//! Asks a backend for its drivers, and a driver for its devices.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use registry_core::sync::Mutex;
use registry_core::{BackendEntry, Cause, Driver, Isolation, Reason};

use super::parallel::{self, Slots};
use crate::plugins::catalog::Backend;
use crate::plugins::load::with_factory;
use crate::route::describe;
use crate::wire::Json;
use crate::worker::{Programs, Request, Worker, no_worker, probed_at_once};

/// The most drivers of a backend, or fall-backs of a driver.
const MAX_DRIVERS: usize = 64;
/// The most entries of a driver.
const MAX_ENTRIES: usize = 1024;

/// What a driver reported.
pub(super) type Answer = Result<Vec<BackendEntry>, Reason>;

/// A driver's answer, and whether it is safe to start that driver in the application.
#[derive(Debug)]
pub(super) struct Outcome {
    pub(super) driver: Driver,
    pub(super) answer: Answer,
    pub(super) isolated_only: bool,
}

/// What a registry keeps across refreshes.
#[derive(Debug, Default)]
pub struct History {
    slots: Slots,
    /// The kind and name of each driver that has ended a process.
    crashed: Mutex<HashSet<(String, String)>>,
}

/// How probes are run.
#[derive(Debug)]
pub(crate) struct Prober {
    pub(crate) programs: Programs,
    pub(crate) timeout: Duration,
    pub(crate) require_isolation: bool,
    pub(crate) history: Arc<History>,
}

impl Prober {
    /// Where `backend` is probed.
    pub(super) fn isolation(&self, backend: &Backend) -> Option<Isolation> {
        match self.program(backend) {
            Ok(Some(_)) => Some(Isolation::Process),
            Ok(None) => Some(Isolation::None),
            Err(_) => None,
        }
    }

    /// The worker for `backend`, or `None` to probe it here.
    fn program(&self, backend: &Backend) -> Result<Option<PathBuf>, Reason> {
        let driverless = backend.origin.is_driverless();
        match self.programs.serving(&backend.origin) {
            None if self.require_isolation && !driverless => Err(no_worker(&backend.origin)),
            program => Ok(program),
        }
    }

    /// The backend's drivers, and the only one's answer if the same process could get it.
    pub(super) fn drivers(
        &self,
        backend: &Backend,
    ) -> Result<(Vec<Driver>, Option<Answer>), Reason> {
        let (origin, config) = (backend.origin.clone(), backend.config.clone());
        let (drivers, answer) = match self.program(backend)? {
            None => (with_factory(&origin, &config, |factory| factory.drivers())?, None),
            Some(program) => {
                let _slot = self.history.slots.take();
                let request = Request::Drivers { origin, config };
                let mut worker = Worker::start(&program, &BTreeMap::new(), &request, self.timeout)?;
                let Json::<Result<Vec<_>, Reason>>(drivers) =
                    worker.receive(&backend.origin.to_string())?;
                let drivers = drivers?;
                let answer = probed_at_once(&drivers).map(|only| answer(&mut worker, only));
                (drivers, answer)
            }
        };
        within("drivers", drivers.len(), MAX_DRIVERS)?;
        if drivers.is_empty() {
            let cause = Cause::DriverNotFound { tried: Vec::new(), cards: Vec::new() };
            return Err(Reason::new(cause, format!("{} found no driver", backend.origin)));
        }
        Ok((drivers, answer))
    }

    /// Probes `driver`, unless its answer is `known`, and its parts if it crashes or hangs.
    pub(super) fn outcomes(
        &self,
        backend: &Backend,
        driver: &Driver,
        known: Option<Answer>,
    ) -> Vec<Outcome> {
        let answer = known.unwrap_or_else(|| self.discover(backend, driver));
        let whole = self.outcome(backend, driver, answer);
        if !broke(&whole.answer) {
            return vec![whole];
        }
        let fallbacks = &driver.fallbacks[..driver.fallbacks.len().min(MAX_DRIVERS)];
        let mut parts = parallel::map(fallbacks, |part| {
            let outcome = self.outcome(backend, part, self.discover(backend, part));
            Outcome { isolated_only: true, ..outcome }
        });
        // Systems carry drivers for hardware that they lack.
        parts
            .retain(|part| !part.answer.as_ref().is_err_and(|reason| reason.kind() == "no-device"));
        if !parts.iter().any(|part| broke(&part.answer)) {
            parts.push(whole);
        }
        parts
    }

    fn outcome(&self, backend: &Backend, driver: &Driver, answer: Answer) -> Outcome {
        let answer = answer.and_then(|entries| {
            within("devices", entries.len(), MAX_ENTRIES)?;
            if entries.is_empty() {
                let message = format!("{} reports no device", describe(driver));
                return Err(Reason::new(Cause::NoDevice {}, message));
            }
            Ok(entries)
        });
        let key = (backend.metadata.kind.clone(), driver.name.clone());
        let mut crashed = self.history.crashed.lock();
        let isolated_only = !driver.env.is_empty() || crashed.contains(&key);
        if answer.as_ref().is_err_and(|reason| reason.kind() == "probe-crashed") {
            crashed.insert(key);
        }
        Outcome { driver: driver.clone(), answer, isolated_only }
    }

    fn discover(&self, backend: &Backend, driver: &Driver) -> Answer {
        match self.program(backend)? {
            Some(program) => self.discover_in(&program, backend, driver),
            None if !driver.env.is_empty() => Err(no_worker(&describe(driver))),
            None => with_factory(&backend.origin, &backend.config, |f| f.discover(driver)),
        }
    }

    fn discover_in(&self, program: &Path, backend: &Backend, driver: &Driver) -> Answer {
        let _slot = self.history.slots.take();
        let (origin, config) = (backend.origin.clone(), backend.config.clone());
        let request = Request::Discover { origin, config, driver: driver.clone() };
        answer(&mut Worker::start(program, &driver.env, &request, self.timeout)?, driver)
    }
}

fn answer(worker: &mut Worker, driver: &Driver) -> Answer {
    worker.receive::<Json<Answer>>(&describe(driver))?.0
}

fn broke(answer: &Answer) -> bool {
    answer.as_ref().is_err_and(|reason| {
        matches!(*reason.cause, Cause::ProbeCrashed { .. } | Cause::ProbeTimedOut { .. })
    })
}

fn within(what: &str, count: usize, limit: usize) -> Result<(), Reason> {
    if count > limit {
        return Err(Reason::failed(format!("{count} {what} were reported; the limit is {limit}")));
    }
    Ok(())
}
