//! Waits that may give up before the worker answers.
//!
//! The answer to such a wait is kept: its error is reported by the next wait or read, and a caller
//! that polls with a short timeout is told once the work is done.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use registry_core::DeviceError;
use registry_core::sync::{Condvar, Mutex};

use super::command::Command;
use super::connection::Connection;

#[derive(Default)]
pub(super) struct Fence {
    /// How many writes and batches of dispatches have been queued.
    work: AtomicU64,
    state: Mutex<State>,
    answered: Condvar,
}

#[derive(Default)]
struct State {
    /// The `work` that a wait has been sent for, and that one has been answered for.
    asked: u64,
    finished: u64,
    unreported: Option<DeviceError>,
}

impl Fence {
    /// Call it after queueing work.
    pub fn count_work(&self) {
        self.work.fetch_add(1, Ordering::Release);
    }

    /// As `Device::wait`.
    pub fn wait(
        self: &Arc<Self>,
        connection: &Connection,
        timeout: Option<Duration>,
    ) -> Result<bool, DeviceError> {
        let work = self.work.load(Ordering::Acquire);
        let Some(timeout) = timeout else {
            let outcome = connection.call::<()>(&Command::Wait);
            self.finish(work, Ok(()));
            return outcome.and_then(|()| self.report()).map(|()| true);
        };
        connection.alive()?;
        if self.claim(work) {
            let fence = self.clone();
            connection.ask(&Command::Wait, move |outcome| fence.finish(work, outcome.map(drop)));
        }
        let state =
            self.answered.wait_while_for(self.state.lock(), |state| state.finished < work, timeout);
        if state.finished < work {
            return Ok(false);
        }
        drop(state);
        connection.alive().and_then(|()| self.report()).map(|()| true)
    }

    /// Raises and clears the error of a wait that its caller gave up on.
    pub fn report(&self) -> Result<(), DeviceError> {
        self.state.lock().unreported.take().map_or(Ok(()), Err)
    }

    /// Whether the caller is the first to need a wait that covers `work`.
    fn claim(&self, work: u64) -> bool {
        let mut state = self.state.lock();
        let first = state.asked.max(state.finished) < work;
        state.asked = state.asked.max(work);
        first
    }

    fn finish(&self, work: u64, outcome: Result<(), DeviceError>) {
        let mut state = self.state.lock();
        state.finished = state.finished.max(work);
        state.unreported = state.unreported.take().or(outcome.err());
        self.answered.notify_all();
    }
}
