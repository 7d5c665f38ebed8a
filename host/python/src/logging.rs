//! Passes the host's warnings to Python's `logging`.
//!
//! They are logged on any thread and under any lock, where taking the GIL could deadlock. So they
//! wait in a queue until a call that has waited returns.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, OnceLock};

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;

use crate::calling::call_half;

/// Warnings beyond this many unread ones are dropped.
const BACKLOG: usize = 256;

static UNREAD: OnceLock<Mutex<Receiver<String>>> = OnceLock::new();

struct Queue(SyncSender<String>);

impl Log for Queue {
    /// The graphics libraries warn about every absent driver, so only our own crates are heard.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn && metadata.target().starts_with("registry")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let _ = self.0.try_send(record.args().to_string());
        }
    }

    fn flush(&self) {}
}

pub fn start() {
    if std::env::var_os("REGISTRY_HOST_LOG").is_some_and(|filter| !filter.is_empty()) {
        return registry_host::log_to_stderr();
    }
    let (sender, receiver) = sync_channel(BACKLOG);
    if log::set_boxed_logger(Box::new(Queue(sender))).is_ok() {
        log::set_max_level(LevelFilter::Warn);
        UNREAD.get_or_init(|| Mutex::new(receiver));
    }
}

pub fn forward(py: Python<'_>) -> PyResult<()> {
    let next = || UNREAD.get()?.try_lock().ok()?.try_recv().ok();
    while let Some(warning) = next() {
        call_half(py, "_errors", "log_warning", (warning,))?;
    }
    Ok(())
}
