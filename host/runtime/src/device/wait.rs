//! Waiting for a device, with or without blocking.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

use registry_core::sync::Mutex;

use super::Device;
use crate::Result;

#[derive(Default)]
struct Signal {
    done: bool,
    waker: Option<Waker>,
}

impl Device {
    /// Blocks until the work queued so far is done.
    ///
    /// Bad data belongs to its op's result, and fails every read of that. A wait also reports it, once,
    /// if the calling thread queued the op and no read has reported it yet.
    pub fn wait(&self) -> Result<()> {
        self.finish(None)?;
        self.report_to(thread::current().id())
    }

    /// As [`wait`](Self::wait), but returns `false` if `timeout` passes first.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        if !self.finish(Some(timeout))? {
            return Ok(false);
        }
        self.report_to(thread::current().id()).map(|()| true)
    }

    /// As [`wait`](Self::wait), without blocking. Any runtime will do.
    ///
    /// Tasks share threads, so one that wants only its own errors should use
    /// [`Tensor::wait_async`](crate::Tensor::wait_async).
    pub async fn wait_async(&self) -> Result<()> {
        let caller = thread::current().id();
        self.idle().await;
        self.finish(None)?;
        self.report_to(caller)
    }

    /// Completes once the work queued before its first poll has finished or failed.
    pub(crate) async fn idle(&self) {
        let signal = Arc::new(Mutex::new(Signal::default()));
        let sender = Arc::clone(&signal);
        self.handle().notify(move || {
            let waker =
                std::mem::replace(&mut *sender.lock(), Signal { done: true, waker: None }).waker;
            if let Some(waker) = waker {
                waker.wake();
            }
        });
        std::future::poll_fn(|context| {
            let mut signal = signal.lock();
            if signal.done {
                return Poll::Ready(());
            }
            signal.waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}
