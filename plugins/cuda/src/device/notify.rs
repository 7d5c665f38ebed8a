//! Callbacks that wait for queued work.
//!
//! They run on a thread of our own. The driver's host functions are skipped once the context has
//! failed, stall the stream, and may not call CUDA, as another library's deleter would.

use std::sync::Arc;
use std::sync::mpsc::{SendError, Sender, channel};

use parking_lot::Mutex;
use registry_core::DeviceError;

use crate::driver::{Event, Queue};

pub type Callback = Box<dyn FnOnce() + Send>;

/// Starts its thread on first use. The thread is never joined, since a callback may be what drops
/// the device; it ends with the last callback.
pub struct Notifier {
    jobs: Mutex<Option<Sender<Job>>>,
    queue: Arc<Queue>,
}

struct Job(Event, Callback);

impl Job {
    fn finish(self) {
        let Self(event, done) = self;
        // A failure is sticky, so the next call on the device reports it.
        let _ = event.wait();
        drop(event);
        done();
    }
}

impl Notifier {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self { jobs: Mutex::default(), queue }
    }

    /// Calls `done` once the work queued so far has finished or failed.
    pub fn after_queued_work(&self, done: Callback) {
        let Ok(event) = self.mark() else {
            let _ = self.queue.enter().and_then(|current| current.synchronize());
            return done();
        };
        if let Err(SendError(job)) = self.send(Job(event, done)) {
            job.finish();
        }
    }

    /// As [`after_queued_work`](Self::after_queued_work), and after other libraries' work too.
    pub fn after_every_stream(&self, done: Callback) {
        let queue = Arc::clone(&self.queue);
        self.after_queued_work(Box::new(move || {
            // If the wait fails the context is gone, and nothing runs any more.
            let _ = queue.enter().and_then(|current| current.synchronize_context());
            done();
        }));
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
            if let Err(error) = thread.spawn(|| receiver.into_iter().for_each(Job::finish)) {
                log::warn!("waiting in place, since no thread could be started: {error}");
            }
            sender
        });
        sender.send(job).inspect_err(|_| *jobs = None)
    }
}
