//! The worker's side: it serves one request and ends.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::sync::OnceLock;
use std::time::Instant;

use log::{LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use registry_core::{BackendEntry, Driver, HostConfig, Reason};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::{Tag, read_frame, write_frame};
use super::os;
use super::protocol::{ARGUMENT, Hello, LogRecord, Request, VERSION, probed_at_once};
use crate::OpenOptions;
use crate::plugins::Origin;
use crate::plugins::load::with_factory;

/// Never returns if `argument`, the program's first, asks for a worker.
pub(crate) fn serve_if_asked(argument: Option<&OsStr>) {
    if argument != Some(ARGUMENT.as_ref()) {
        return;
    }
    match serve() {
        Ok(()) => os::exit_now(0),
        Err(error) => {
            eprintln!("{ARGUMENT} is for the registry's own use, and failed: {error}");
            os::exit_now(2)
        }
    }
}

fn serve() -> io::Result<()> {
    static HOST: OnceLock<Host> = OnceLock::new();

    if os::is_privileged() {
        return Err(io::Error::other("this program has more rights than its user"));
    }
    let (mut requests, replies) = os::connect_to_host()?;
    let host = HOST.get_or_init(|| Host(Mutex::new(Box::new(replies))));
    host.reply(&Hello { protocol: VERSION, log_level: 0 })?;
    let hello: Hello = receive(&mut requests)?;
    if hello.protocol != VERSION {
        return Err(io::Error::other(format!("the host speaks protocol {}", hello.protocol)));
    }
    // A logger that the application set first prints, and the host keeps the end of that.
    let _ = log::set_logger(host);
    let level = LevelFilter::iter().find(|&level| level as usize == hello.log_level);
    log::set_max_level(level.unwrap_or(LevelFilter::Trace));

    match receive(&mut requests)? {
        Request::Drivers { origin, config } => {
            let drivers = with_factory(&origin, &config, |factory| factory.drivers());
            host.reply(&drivers)?;
            match drivers.as_deref().ok().and_then(probed_at_once) {
                Some(driver) => host.reply(&discover(&origin, &config, driver)),
                None => Ok(()),
            }
        }
        Request::Discover { origin, config, driver } => {
            host.reply(&discover(&origin, &config, &driver))
        }
        Request::Open { route, memory_limit, threads } => {
            let options = OpenOptions { memory_limit, threads, ..OpenOptions::new() };
            crate::isolated::serve(&route, &options, requests, host)
        }
        Request::Sample { route } => loop {
            receive::<()>(&mut requests)?;
            host.reply(&route.sample_here())?;
        },
        #[cfg(feature = "cli")]
        Request::Prove { entry, route } => {
            host.reply(&crate::discovery::proof::prove_here(&entry, &route))
        }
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
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        log::debug!("the driver {} started and answered in {milliseconds:.1} ms", driver.name);
        answer
    })
}

fn receive<T: DeserializeOwned>(requests: &mut impl Read) -> io::Result<T> {
    Ok(serde_json::from_slice(&read_frame(requests)?.1)?)
}

/// The stream to the host, which carries replies and the records of any thread.
pub(crate) struct Host(Mutex<Box<dyn Write + Send>>);

impl Host {
    pub(crate) fn reply(&self, message: &impl Serialize) -> io::Result<()> {
        write_frame(&mut *self.0.lock(), Tag::Message, message)
    }
}

impl Log for Host {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record<'_>) {
        const MAX_CHARS: usize = 1 << 16;
        let record = LogRecord {
            level: record.level() as usize,
            target: record.target().to_owned(),
            message: record.args().to_string().chars().take(MAX_CHARS).collect(),
        };
        // With the host gone there is nobody to tell.
        let _ = write_frame(&mut *self.0.lock(), Tag::Log, &record);
    }

    fn flush(&self) {}
}
