//! Work side by side, within a bound.

use std::sync::atomic::{AtomicUsize, Ordering};

use registry_core::sync::{Condvar, Mutex};

use crate::limits::Limits;

/// The most probes that one registry runs at once. They mostly wait, so this ignores the cores.
pub(super) const MAX_PROBES: usize = 16;

/// `work` on each item, in order, using up to [`MAX_PROBES`] threads.
pub(super) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let results = Mutex::new(Vec::new());
    let drain = || {
        loop {
            let at = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(at) else { return };
            let result = work(item);
            results.lock().push((at, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..items.len().min(MAX_PROBES) {
            // If the system has no thread to spare, the others do its share.
            let _ = std::thread::Builder::new().name("probe".into()).spawn_scoped(scope, drain);
        }
        drain();
    });
    let mut results = results.into_inner();
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// How many probes can run at once without reaching the limit on open files.
fn room_for_probes() -> usize {
    const KEPT_FOR_THE_APPLICATION: u64 = 8;
    const FILES_FOR_A_PROBE: u64 = 8;
    let files = Limits::current().open_files.unwrap_or(u64::MAX);
    let room = files.saturating_sub(KEPT_FOR_THE_APPLICATION) / FILES_FOR_A_PROBE;
    room.clamp(1, MAX_PROBES as u64) as usize
}

/// Counts running probes.
#[derive(Debug, Default)]
pub(super) struct Slots {
    taken: Mutex<usize>,
    freed: Condvar,
}

/// The right to run one probe.
pub(super) struct Slot<'a>(&'a Slots);

impl Slots {
    pub(super) fn take(&self) -> Slot<'_> {
        let (taken, room) = (self.taken.lock(), room_for_probes());
        *self.freed.wait_while(taken, |taken| *taken >= room) += 1;
        Slot(self)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.taken.lock() -= 1;
        self.0.freed.notify_one();
    }
}
