//! Submits a batch on a thread of its own, while the caller records the next.
//!
//! wgpu does most of a launch's work as the batch is finished, not as it is recorded.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use registry_core::DeviceError;

use super::batch::Batch;
use super::gpu::{Gpu, Ticket};

/// Submits batches in the order given.
pub struct Submitter {
    /// `None` only while it is dropped.
    running: Option<(Sender<Batch>, JoinHandle<()>)>,
    tickets: Receiver<Result<Ticket, DeviceError>>,
    in_hand: usize,
}

impl Submitter {
    /// `None` if there is no core to spare, or no thread to be had.
    pub fn start(gpu: Arc<Gpu>) -> Option<Self> {
        std::thread::available_parallelism().ok().filter(|cores| cores.get() > 1)?;
        let ((batches, given), (done, tickets)) = (channel::<Batch>(), channel());
        let work =
            move || given.iter().for_each(|batch| drop(done.send(gpu.submit(batch.finish()))));
        let thread = std::thread::Builder::new().name("wgpu-submit".into()).spawn(work).ok()?;
        Some(Self { running: Some((batches, thread)), tickets, in_hand: 0 })
    }

    /// Nothing else may reach the queue while a batch is in hand.
    pub fn hand_over(&mut self, batch: Batch) {
        if let Some((batches, _)) = &self.running {
            // If the thread has ended, `collect` says so.
            let _ = batches.send(batch);
        }
        self.in_hand += 1;
    }

    /// How many batches have not been collected.
    pub fn in_hand(&self) -> usize {
        self.in_hand
    }

    /// Waits until the oldest batch in hand has been submitted.
    pub fn collect(&mut self, gpu: &Gpu) -> Result<Ticket, DeviceError> {
        self.in_hand -= 1;
        self.tickets.recv().map_err(|_| gpu.lose("wgpu panicked while submitting work"))?
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        if let Some((batches, thread)) = self.running.take() {
            drop(batches);
            // A panic there has been reported, or concerns work that nobody waited for.
            let _ = thread.join();
        }
    }
}
