//! Sampling in the background.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use registry_core::fork::Process;
use registry_core::sync::{Mutex, MutexGuard};

use super::{Monitor, Sample};
use crate::{Error, Result};

/// A [`Monitor`] that samples on a thread of its own, until this is dropped.
///
/// A forked child doesn't have that thread, and gets no new samples.
pub struct Sampler {
    process: Process,
    /// For a forked child, should the fork have caught the history locked.
    first: Sample,
    history: Arc<Mutex<VecDeque<Sample>>>,
    /// Dropping the sender stops the thread.
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Monitor {
    /// Takes a sample now and then one every `interval`, and keeps the last `capacity` of them.
    pub fn start(mut self, interval: Duration, capacity: usize) -> Result<Sampler> {
        let wrong = |problem: String| Error::argument("Monitor::start", problem);
        if interval.is_zero() || capacity == 0 {
            return Err(wrong("neither the interval nor the capacity can be 0".into()));
        }
        let mut began = Instant::now();
        let first = self.sample();
        let history = Arc::new(Mutex::new(VecDeque::from([first.clone()])));
        let (shared, (stop, stopped)) = (Arc::clone(&history), mpsc::channel());
        let sample = move || {
            while stopped.recv_timeout(interval.saturating_sub(began.elapsed()))
                == Err(RecvTimeoutError::Timeout)
            {
                began = Instant::now();
                let sample = self.sample();
                let mut history = shared.lock();
                if history.len() == capacity {
                    history.pop_front();
                }
                history.push_back(sample);
            }
        };
        let thread = std::thread::Builder::new().name("registry-monitor".into()).spawn(sample);
        let thread = thread.map_err(|error| wrong(format!("can't start a thread: {error}")))?;
        Ok(Sampler { process: Process::current(), first, history, running: Some((stop, thread)) })
    }
}

impl Sampler {
    /// The samples that are kept, oldest first. There is at least one.
    pub fn history(&self) -> Vec<Sample> {
        self.lock().map_or_else(|| vec![self.first.clone()], |all| all.iter().cloned().collect())
    }

    /// The newest sample.
    pub fn latest(&self) -> Sample {
        self.lock().and_then(|all| all.back().cloned()).unwrap_or_else(|| self.first.clone())
    }

    fn lock(&self) -> Option<MutexGuard<'_, VecDeque<Sample>>> {
        if self.process.is_current() { Some(self.history.lock()) } else { self.history.try_lock() }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if !self.process.is_current() {
            std::mem::forget(self.running.take());
        } else if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}
