//! Bulk data to and from the worker, a piece to a slot of the shared memory.
//!
//! The application copies one piece while the worker moves another to or from the device.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use registry_core::DeviceError;

use super::command::{Command, Piece};
use super::connection::{Answer, Connection};
use super::permits::{Permit, Permits};
use super::shared_memory::{SLOT_BYTES, SLOTS};

/// A write up to this size travels in its command, and takes no slot.
const INLINE_BYTES: usize = 64 << 10;
/// Some backends move a whole buffer much faster than a part, so small transfers are not cut.
const SHORTEST_PIECE: usize = 4 << 20;
/// What it takes to pay for starting a thread that copies.
const BYTES_PER_THREAD: usize = 2 << 20;
const MOST_THREADS: usize = 8;

pub(super) struct Transfers {
    connection: Arc<Connection>,
    slots: Arc<Permits>,
}

impl Transfers {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, slots: Permits::new(SLOTS) }
    }

    /// Returns once `data` has been copied out. The worker keeps an error with the buffer.
    pub fn write(&self, buffer: u64, offset: usize, data: &[u8]) -> Result<(), DeviceError> {
        let connection = &self.connection;
        if data.len() <= INLINE_BYTES {
            return connection.post_work(&Command::WriteInline {
                buffer,
                offset,
                data: data.into(),
            });
        }
        for range in pieces(data.len()) {
            connection.alive()?;
            let slot = self.slots.take();
            let piece = piece_of(buffer, offset, &range, &slot);
            // SAFETY: this thread holds the permit, and no command names the slot yet.
            unsafe {
                connection.memory.with_slot(piece.slot, piece.bytes, |to| copy(&data[range], to));
            }
            connection.ask(&Command::Write(piece), move |_| drop(slot));
        }
        connection.alive()
    }

    pub fn read(&self, buffer: u64, offset: usize, into: &mut [u8]) -> Result<(), DeviceError> {
        let connection = &self.connection;
        connection.alive()?;
        let mut unasked = pieces(into.len()).peekable();
        let mut coming = VecDeque::<(Range<usize>, Answer<Permit>)>::new();
        loop {
            // A thread that holds a slot never waits for another, or two could wait for each other.
            while unasked.peek().is_some()
                && let Some(slot) =
                    if coming.is_empty() { Some(self.slots.take()) } else { self.slots.try_take() }
                && let Some(range) = unasked.next()
            {
                let command = Command::Read(piece_of(buffer, offset, &range, &slot));
                coming.push_back((range, connection.begin(&command, slot)));
            }
            let Some((range, answer)) = coming.pop_front() else { return Ok(()) };
            let (_, slot) = answer.wait()?;
            let to = &mut into[range];
            // SAFETY: this thread holds the permit, and the worker has answered.
            unsafe { connection.memory.with_slot(slot.number(), to.len(), |from| copy(from, to)) };
        }
    }

    /// Gives the pages of idle slots back to the system.
    pub fn trim(&self) {
        let idle: Vec<Permit> = std::iter::from_fn(|| self.slots.try_take()).collect();
        for slot in &idle {
            // SAFETY: this thread holds the permit, and no command names the slot.
            unsafe { self.connection.memory.release(slot.number()) };
        }
    }
}

fn piece_of(buffer: u64, offset: usize, range: &Range<usize>, slot: &Permit) -> Piece {
    Piece { buffer, offset: offset + range.start, slot: slot.number(), bytes: range.len() }
}

/// Cuts a transfer into at least one piece, on element boundaries. The first and the last copy
/// overlap with nothing, so a piece is a small share of the whole.
fn pieces(bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let step = (bytes / 16).next_power_of_two().clamp(SHORTEST_PIECE, SLOT_BYTES);
    (0..bytes.max(1)).step_by(step).map(move |start| start..bytes.min(start + step))
}

/// Copies on several threads, since one is slower than a GPU's bus.
fn copy(from: &[u8], to: &mut [u8]) {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    const PART: usize = 512 << 10;

    let threads = (from.len() / BYTES_PER_THREAD).min(MOST_THREADS);
    // The worker needs the other half of the cores.
    let threads = if threads > 1 { threads.min(*CORES / 2) } else { 1 };
    if threads <= 1 {
        return to.copy_from_slice(from);
    }
    let parts = Mutex::new(from.chunks(PART).zip(to.chunks_mut(PART)));
    let work = || {
        let next = || parts.lock().next();
        std::iter::from_fn(next).for_each(|(from, to)| to.copy_from_slice(from));
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // The others take the share of a thread that can't start.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}
