//! A logger that writes to standard error.

use std::io::{Write, stderr};
use std::time::Instant;

use env_filter::FilteredLog;
use log::{Log, Metadata, Record};
use registry_discovery::text;

/// Our own warnings, but not those of the graphics libraries, which warn about every absent driver.
const DEFAULT_FILTER: &str = "registry=warn";

/// Sends log records to standard error as the command does, for a program that has no logger.
///
/// The variable `REGISTRY_HOST_LOG` chooses the records, with a filter such as `debug` or
/// `registry=debug,wgpu=warn`. Without it they are this library's warnings. If the program has a
/// logger already, that one keeps getting the records.
pub fn log_to_stderr() {
    let wanted = std::env::var("REGISTRY_HOST_LOG").ok().filter(|filter| !filter.is_empty());
    let filter =
        env_filter::Builder::new().parse(wanted.as_deref().unwrap_or(DEFAULT_FILTER)).build();
    let level = filter.filter();
    let logger = FilteredLog::new(Stderr { start: wanted.map(|_| Instant::now()) }, filter);
    if log::set_boxed_logger(Box::new(logger)).is_ok() {
        log::set_max_level(level);
    }
}

struct Stderr {
    /// When logging began, if each line should have its time and its origin.
    start: Option<Instant>,
}

impl Log for Stderr {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let (level, message) = (record.level(), record.args());
        let line = match self.start.map(|start| start.elapsed().as_secs_f64()) {
            Some(seconds) => format!("{seconds:11.6}s {level:>5} {}: {message}\n", record.target()),
            None => format!("{level:>5} {message}\n"),
        };
        // With standard error closed, there is nowhere to say so.
        let _ = stderr().write_all(text::printable(&line).as_bytes());
    }

    fn flush(&self) {}
}
