//! Waits in the background for killed workers to be gone.

use std::process::Child;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::process::DYING;

/// A process id, and below it how many workers that process has killed that are not yet gone. A
/// forked child has none of the waiting threads, so this is no lock and doesn't count for it.
static LINGERING: AtomicU64 = AtomicU64::new(0);

fn own_count(word: u64) -> u32 {
    if (word >> 32) as u32 == std::process::id() { word as u32 } else { 0 }
}

fn count(change: i32) {
    let owner = u64::from(std::process::id()) << 32;
    let changed = |word| owner | u64::from(own_count(word).saturating_add_signed(change));
    LINGERING.update(Relaxed, Relaxed, changed);
}

/// Waits a little for earlier workers to be gone, so that memory they held counts as free.
pub(crate) fn settle() {
    let start = Instant::now();
    while own_count(LINGERING.load(Relaxed)) > 0 && start.elapsed() < DYING {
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
