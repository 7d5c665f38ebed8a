//! Keeps the end of what a worker prints, however much that is.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use registry_core::sync::Mutex;

use crate::text;

const KEPT_BYTES: usize = 4096;
/// How long to wait for the last words, in case a stray process holds the pipe open.
const PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Tail {
    kept: Arc<Mutex<Vec<u8>>>,
    /// Disconnects when the pipe ends.
    reading: Mutex<Receiver<()>>,
}

impl Tail {
    /// Drains `pipe` on a thread, so that the worker never blocks on it.
    pub(super) fn follow(mut pipe: PipeReader) -> io::Result<Self> {
        let (alive, reading) = channel();
        let tail = Self { kept: Arc::default(), reading: Mutex::new(reading) };
        let kept = tail.kept.clone();
        std::thread::Builder::new().name("worker-output".into()).spawn(move || {
            let _alive = alive;
            let mut chunk = vec![0; 1 << 16];
            loop {
                let count = match pipe.read(&mut chunk) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Ok(0) | Err(_) => return,
                    Ok(count) => count,
                };
                let mut kept = kept.lock();
                kept.extend_from_slice(&chunk[count.saturating_sub(KEPT_BYTES)..count]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        })?;
        Ok(tail)
    }

    /// The end of the output of a worker that has been stopped.
    pub(super) fn text(&self) -> String {
        // Nothing is ever sent: this returns on the disconnection or the timeout.
        let _ = self.reading.lock().recv_timeout(PATIENCE);
        text::printable(String::from_utf8_lossy(&self.kept.lock()).trim())
    }
}
