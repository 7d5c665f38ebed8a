//! Callbacks that wait for queued work.
//!
//! They run on a thread of our own. The driver's host functions are skipped once the context has
//! failed, stall the stream, and may not call CUDA, as another library's deleter would.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SendError, Sender, channel};
use std::time::Duration;

use registry_core::DeviceError;
use registry_core::sync::Mutex;

use crate::driver::{Event, Queue};

/// How soon a failed wait for borrowed memory is tried again.
const RETRY: Duration = Duration::from_millis(20);

pub type Callback = Box<dyn FnOnce() + Send>;

/// Starts its thread on first use. The thread is never joined, since a callback may be what drops
/// the device; it ends with the last callback.
pub struct Notifier {
    jobs: Mutex<Option<Sender<Job>>>,
    queue: Arc<Queue>,
}

struct Job {
    queue: Arc<Queue>,
    /// The end of the work to wait for. Without one, the whole stream is waited for.
    event: Option<Event>,
    purpose: Purpose,
    done: Callback,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// Waking a waiter, whose next call on the device reports any failure.
    Wake,
    /// Giving back memory that only our stream has used.
    GiveBack,
    /// Giving back memory that any stream may have used.
    GiveBackShared,
}

impl Job {
    fn wait(&self) -> Result<(), DeviceError> {
        match &self.event {
            Some(event) => event.wait()?,
            None => self.queue.enter()?.synchronize()?,
        }
        match self.purpose {
            Purpose::GiveBackShared => self.queue.enter()?.wait_for_every_stream(),
            _ => Ok(()),
        }
    }

    /// Calls the callback, or returns the job if that would give back memory that may be in use.
    fn attempt(self) -> Option<Self> {
        let is_idle = matches!(self.wait(), Ok(()) | Err(DeviceError::Lost(_)));
        if !is_idle && self.purpose != Purpose::Wake {
            return Some(self);
        }
        // Another library's deleter may free its memory, which must not disturb a capture either.
        let _relaxed = self.queue.relax();
        drop(self.event);
        (self.done)();
        None
    }
}

fn serve(jobs: &Receiver<Job>) {
    let mut failed = Vec::new();
    loop {
        let next = match failed.is_empty() {
            true => jobs.recv().map_err(RecvTimeoutError::from),
            false => jobs.recv_timeout(RETRY),
        };
        match next {
            Err(RecvTimeoutError::Disconnected) if failed.is_empty() => return,
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(RETRY),
            _ => {}
        }
        failed = next.into_iter().chain(failed).filter_map(Job::attempt).collect();
    }
}

impl Notifier {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self { jobs: Mutex::default(), queue }
    }

    /// Calls `done` once the work queued so far has finished or failed.
    pub fn after_queued_work(&self, done: Callback) {
        self.start(Purpose::Wake, done);
    }

    /// Calls `release` once the work queued so far is known to be over, and if the memory `is_shared`
    /// with other libraries, theirs too.
    pub fn give_back(&self, release: Callback, is_shared: bool) {
        self.start(if is_shared { Purpose::GiveBackShared } else { Purpose::GiveBack }, release);
    }

    fn start(&self, purpose: Purpose, done: Callback) {
        let job = Job { queue: self.queue.clone(), event: self.mark().ok(), purpose, done };
        if let Err(SendError(job)) = self.send(job) {
            // Dropping a callback calls it, so one that can't be called yet is leaked.
            std::mem::forget(job.attempt());
        }
    }

    fn mark(&self) -> Result<Event, DeviceError> {
        let current = self.queue.enter()?;
        let event = current.sleeping_event()?;
        event.record(&current)?;
        Ok(event)
    }

    fn send(&self, job: Job) -> Result<(), SendError<Job>> {
        let mut jobs = self.jobs.lock();
        let sender = jobs.get_or_insert_with(|| {
            let (sender, receiver) = channel();
            let thread = std::thread::Builder::new().name("cuda-notify".into());
            if let Err(error) = thread.spawn(move || serve(&receiver)) {
                log::warn!("waiting in place, since no thread could be started: {error}");
            }
            sender
        });
        sender.send(job).inspect_err(|_| *jobs = None)
    }
}
