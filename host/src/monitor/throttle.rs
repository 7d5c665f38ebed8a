//! Keeps a monitor from spending all its time in a driver that is slow to probe.

use std::time::{Duration, Instant};

/// A probe that is quicker than this is repeated at every sample.
const SLOW: Duration = Duration::from_secs(2);
/// A slower one is followed by a pause of so many times its own length.
const PAUSE_FACTOR: u32 = 10;

#[derive(Default)]
pub(super) struct Throttle {
    paused_until: Option<Instant>,
}

impl Throttle {
    /// Runs `probe`, unless the last one was slow and its pause is not over.
    pub fn run(&mut self, probe: impl FnOnce()) {
        let start = Instant::now();
        if self.paused_until.is_none_or(|end| start >= end) {
            probe();
            let took = start.elapsed();
            self.paused_until = (took > SLOW).then(|| start + took * (PAUSE_FACTOR + 1));
        }
    }
}
