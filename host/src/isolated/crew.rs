//! Copies a transfer's pieces on several threads, since one is slower than a GPU's bus.
//!
//! The threads last for the whole transfer, and share each piece, so that pieces finish in order.

use std::iter::Enumerate;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use registry_core::DeviceError;

/// The bytes that a thread takes at a time.
pub(super) const PART: usize = 512 << 10;
/// What it takes to pay for starting a thread.
const BYTES_PER_THREAD: usize = 2 << 20;
const MOST_THREADS: usize = 12;

struct Cursor<Next, Piece, Parts> {
    /// `None` after the last piece, or an error.
    next: Option<Next>,
    current: Option<(Arc<Piece>, Enumerate<Parts>)>,
    outcome: Result<(), DeviceError>,
}

/// Calls `copy` with each piece that `next` gives, each of its parts, and that part's offset in it.
///
/// A piece is dropped as soon as its parts are copied, without waiting for `next`, which may block.
pub(super) fn copy_in_parts<Piece: Send + Sync, Parts: Iterator + Send>(
    bytes: usize,
    next: impl FnMut() -> Result<Option<(Piece, Parts)>, DeviceError> + Send,
    copy: impl Fn(&Piece, usize, Parts::Item) + Sync,
) -> Result<(), DeviceError> {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

    let cursor = Mutex::new(Cursor { next: Some(next), current: None, outcome: Ok(()) });
    let work = || {
        let take = || cursor.lock().take();
        std::iter::from_fn(take).for_each(|(piece, index, part)| copy(&piece, index * PART, part));
    };
    std::thread::scope(|scope| {
        // The worker needs some of the cores.
        for _ in 1..(bytes / BYTES_PER_THREAD).min(MOST_THREADS).min(*CORES * 3 / 4) {
            // The others take the share of a thread that can't start.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    cursor.into_inner().outcome
}

impl<Next, Piece, Parts> Cursor<Next, Piece, Parts>
where
    Next: FnMut() -> Result<Option<(Piece, Parts)>, DeviceError>,
    Parts: Iterator,
{
    fn take(&mut self) -> Option<(Arc<Piece>, usize, Parts::Item)> {
        loop {
            if let Some((piece, parts)) = &mut self.current
                && let Some((index, part)) = parts.next()
            {
                return Some((Arc::clone(piece), index, part));
            }
            self.current = None;
            match self.next.as_mut()?() {
                Ok(Some((piece, parts))) => self.current = Some((piece.into(), parts.enumerate())),
                ended => (self.next, self.outcome) = (None, ended.map(drop)),
            }
        }
    }
}
