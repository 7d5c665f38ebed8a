//! Waiting for a device, with or without blocking.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::Device;
use crate::Result;

#[derive(Default)]
struct Signal {
    done: bool,
    waker: Option<Waker>,
}

impl Device {
    /// Blocks until the work queued so far is done, and reports any error that it met.
    pub fn wait(&self) -> Result<()> {
        self.handle().wait(None).map(drop).map_err(|error| self.error(error))
    }

    /// As [`wait`](Self::wait), but returns `false` if `timeout` passes first.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        self.handle().wait(Some(timeout)).map_err(|error| self.error(error))
    }

    /// As [`wait`](Self::wait), without blocking. Any runtime will do.
    pub async fn wait_async(&self) -> Result<()> {
        self.idle().await;
        self.wait()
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
