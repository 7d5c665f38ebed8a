//! Waits in the background for killed workers to be gone.

use std::process::Child;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use registry_core::fork::PerProcess;

use super::process::DYING;

/// How many workers this process has killed that are not yet gone.
static LINGERING: PerProcess<AtomicI32> = PerProcess::new();

fn count(change: i32) {
    LINGERING.get().fetch_add(change, Relaxed);
}

/// Waits a little for earlier workers to be gone, so that memory they held counts as free.
pub(crate) fn settle() {
    let start = Instant::now();
    while LINGERING.get().load(Relaxed) > 0 && start.elapsed() < DYING {
        std::thread::sleep(Duration::from_micros(250));
    }
}

pub(super) fn reap_later(mut child: Child) {
    count(1);
    let reaper = std::thread::Builder::new().name("worker-reaper".into()).spawn(move || {
        // An error means that the application reaped it.
        let _ = child.wait();
        count(-1);
    });
    if reaper.is_err() {
        count(-1);
    }
}
