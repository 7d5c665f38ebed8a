//! Keeps a monitor from spending all its time in a driver that is slow or costly to probe.

use std::time::{Duration, Instant};

use registry_core::{BackendEntry, DeviceType};

/// A probe that is quicker than this may be repeated at every sample.
const SLOW: Duration = Duration::from_secs(2);
/// A slower one is followed by a pause of so many times its own length.
const PAUSE_FACTOR: u32 = 10;
/// Probing a GPU or an accelerator may make a context on it, so this long a pause follows.
const DEVICE_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Throttle {
    paused_until: Option<Instant>,
}

impl Throttle {
    /// Runs `probe`, unless the pause after the last one is not over. It returns whether it reached
    /// a device that [`is_costly`].
    pub fn run(&mut self, probe: impl FnOnce() -> bool) {
        let start = Instant::now();
        if self.paused_until.is_none_or(|end| start >= end) {
            let least = if probe() { DEVICE_PAUSE } else { Duration::ZERO };
            let took = start.elapsed();
            let pause = if took > SLOW { took * PAUSE_FACTOR } else { Duration::ZERO };
            self.paused_until = Some(start + took + pause.max(least));
        }
    }
}

/// Whether `entry` is a device other than a CPU.
pub(super) fn is_costly(entry: &BackendEntry) -> bool {
    entry.device_type.is_some_and(|device_type| device_type != DeviceType::Cpu)
}
