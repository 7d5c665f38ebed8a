//! A worker's life: it serves one request and ends.

use std::ffi::OsStr;
use std::io;
use std::time::Instant;

use registry_core::{BackendEntry, Driver, HostConfig, Reason};
use registry_runtime::OpenOptions;

use crate::plugins::Origin;
use crate::plugins::load::with_factory;
use crate::wire::Json;
use crate::worker::{self, ARGUMENT, Request, probed_at_once};
use crate::{isolated, proof};

/// Lets the application be its own worker. Call it first in `main`.
///
/// The registry then probes each driver in a new copy of the application, where this call does the
/// probe and ends the process. Otherwise it returns at once.
pub fn worker_entry() {
    serve_if_asked(std::env::args_os().nth(1).as_deref());
    worker::offer_this_program();
}

/// Never returns if `argument`, the program's first, asks for a worker.
pub fn serve_if_asked(argument: Option<&OsStr>) {
    if argument != Some(ARGUMENT.as_ref()) {
        return;
    }
    match serve() {
        Ok(()) => worker::exit_now(0),
        Err(error) => {
            eprintln!("{ARGUMENT} is for the registry's own use, and failed: {error}");
            worker::exit_now(2)
        }
    }
}

fn serve() -> io::Result<()> {
    let (request, mut requests, host) = worker::accept()?;
    match request {
        Request::Drivers { origin, config } => {
            let drivers = with_factory(&origin, &config, |factory| factory.drivers());
            host.reply(&Json(&drivers))?;
            match drivers.as_deref().ok().and_then(probed_at_once) {
                Some(driver) => host.reply(&Json(discover(&origin, &config, driver))),
                None => Ok(()),
            }
        }
        Request::Discover { origin, config, driver } => {
            host.reply(&Json(discover(&origin, &config, &driver)))
        }
        Request::Open { route, memory_limit, threads } => {
            let options = OpenOptions { memory_limit, threads, ..OpenOptions::new() };
            isolated::serve(&route, &options, requests, host)
        }
        Request::Sample { route } => loop {
            worker::receive::<()>(&mut requests, &mut Vec::new())?;
            host.reply(&Json(route.sample_here()))?;
        },
        Request::Prove { entry, route } => host.reply(&Json(proof::prove_here(&entry, &route))),
    }
}

fn discover(
    origin: &Origin,
    config: &HostConfig,
    driver: &Driver,
) -> Result<Vec<BackendEntry>, Reason> {
    with_factory(origin, config, |factory| {
        let start = Instant::now();
        let answer = factory.discover(driver);
        let (name, milliseconds) = (&driver.name, start.elapsed().as_secs_f64() * 1e3);
        log::debug!(
            target: crate::LOG_TARGET,
            "the driver {name} started and answered in {milliseconds:.1} ms"
        );
        answer
    })
}
