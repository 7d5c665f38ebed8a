//! Decides when a worker has hung.

use std::time::{Duration, Instant};

/// What the application knows of its worker at one moment.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    /// A count that grows whenever the queue moves.
    pub progress: u64,
    /// Whether the queue has anything left to do or to answer.
    pub busy: bool,
    /// When the oldest unanswered call outside the queue began.
    pub oldest_out_of_band: Option<Instant>,
    /// When the application last ran again after being stopped, which is not the worker's fault.
    pub awake_since: Instant,
}

pub(super) struct Watchdog {
    deadline: Duration,
    /// The progress at which a busy queue stands, and since when.
    stalled: Option<(u64, Instant)>,
}

impl Watchdog {
    pub fn new(deadline: Duration) -> Self {
        Self { deadline, stalled: None }
    }

    /// Whether one step of the queue, or one call beside it, has taken longer than the deadline.
    pub fn has_hung(&mut self, seen: Observation, now: Instant) -> bool {
        let unmoved = self.stalled.filter(|&(progress, _)| progress == seen.progress);
        self.stalled = seen.busy.then(|| unmoved.unwrap_or((seen.progress, now)));
        let mut starts =
            self.stalled.map(|(_, since)| since).into_iter().chain(seen.oldest_out_of_band);
        starts
            .any(|start| now.saturating_duration_since(start.max(seen.awake_since)) > self.deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdicts, with a deadline of 10 s, on observations of (second, progress, busy).
    fn verdicts<const N: usize>(seen: [(u64, u64, bool); N], out_of_band: bool) -> [bool; N] {
        let (mut watchdog, start) = (Watchdog::new(Duration::from_secs(10)), Instant::now());
        seen.map(|(second, progress, busy)| {
            let oldest_out_of_band = out_of_band.then_some(start);
            let seen = Observation { progress, busy, oldest_out_of_band, awake_since: start };
            watchdog.has_hung(seen, start + Duration::from_secs(second))
        })
    }

    #[test]
    fn idle_time_and_a_long_queue_that_moves_are_no_hang() {
        let seen = [(0, 0, false), (99, 0, true), (108, 1, true), (117, 2, true), (999, 3, true)];
        assert_eq!(verdicts(seen, false), [false; 5]);
    }

    #[test]
    fn a_step_or_a_call_past_the_deadline_is() {
        assert_eq!(
            verdicts([(0, 4, true), (9, 4, true), (11, 4, true)], false),
            [false, false, true]
        );
        assert_eq!(verdicts([(9, 1, true), (11, 2, true)], true), [false, true]);
    }
}
