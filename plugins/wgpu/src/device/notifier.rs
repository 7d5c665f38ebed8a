//! Calls back when work is done. wgpu does so only while some thread polls, so this is that thread.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use registry_core::sync::Mutex;

use super::gpu::{Gpu, Ticket};

type Request = (Ticket, Box<dyn FnOnce() + Send>);

/// Its thread starts with the first request.
#[derive(Default)]
pub struct Notifier(Mutex<Option<(Sender<Request>, JoinHandle<()>)>>);

impl Notifier {
    pub fn after(&self, gpu: &Arc<Gpu>, ticket: Ticket, done: Box<dyn FnOnce() + Send>) {
        let mut running = self.0.lock();
        if running.is_none() {
            *running = start(Arc::clone(gpu));
        }
        let unsent = match &*running {
            Some((sender, _)) => sender.send((ticket, done)).err().map(|error| error.0),
            None => Some((ticket, done)),
        };
        drop(running);
        // With no thread to be had, blocking the caller is the only way to keep the promise.
        if let Some(request) = unsent {
            serve(gpu, request);
        }
    }
}

fn start(gpu: Arc<Gpu>) -> Option<(Sender<Request>, JoinHandle<()>)> {
    let (sender, requests) = channel();
    let run = move || requests.into_iter().for_each(|request| serve(&gpu, request));
    Some((sender, thread::Builder::new().name("wgpu-notify".into()).spawn(run).ok()?))
}

fn serve(gpu: &Gpu, (ticket, done): Request) {
    // A failure is remembered by the device, and the caller's next read reports it.
    _ = gpu.wait(ticket, None);
    done();
}

impl Drop for Notifier {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.get_mut().take() {
            drop(sender);
            // A callback may own the last handle to the device.
            if thread.thread().id() != thread::current().id() {
                _ = thread.join();
            }
        }
    }
}
