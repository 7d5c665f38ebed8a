//! Bulk data to and from the worker, a piece to a slot of the shared memory.
//!
//! The application copies one piece while the worker moves another to or from the device.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use registry_core::DeviceError;
use registry_support::staging::{copy_in_lanes, cores, lane_count};

use super::command::{Command, Piece};
use super::connection::{Answer, Connection};
use super::permits::{Permit, Permits};
use super::shared_memory::{SLOT_BYTES, SLOTS};

/// A write up to this size travels in its command, and takes no slot.
const INLINE_BYTES: usize = 64 << 10;
/// Some backends move a whole buffer much faster than a part, so small transfers are not cut.
const SHORTEST_PIECE: usize = 4 << 20;
/// The bytes of a piece that a thread takes at a time.
const PART: usize = 512 << 10;
/// What it takes to pay for starting a thread.
const BYTES_PER_LANE: usize = 2 << 20;
const MOST_LANES: usize = 12;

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
                data: Cow::Borrowed(data.into()),
            });
        }
        let mut pieces = pieces(data.len());
        let next = || {
            let Some(range) = pieces.next() else { return Ok(None) };
            connection.alive()?;
            let slot = self.slots.take();
            let piece = piece_of(buffer, offset, &range, &slot);
            let outgoing = Outgoing { connection, piece, slot: Some(slot) };
            Ok(Some((outgoing, data[range].chunks(PART))))
        };
        copy_in_parts(data.len(), next, |outgoing, at, part: &[u8]| {
            let (slot, range) = (outgoing.piece.slot, at..at + part.len());
            // SAFETY: the permit is held, no command names the slot yet, and parts don't overlap.
            unsafe { connection.memory.with_slot(slot, range, |to| to.copy_from_slice(part)) }
        })?;
        connection.alive()
    }

    pub fn read(&self, buffer: u64, offset: usize, into: &mut [u8]) -> Result<(), DeviceError> {
        let (connection, bytes) = (&self.connection, into.len());
        connection.alive()?;
        let (mut unasked, mut unfilled) = (pieces(bytes).peekable(), into);
        let mut coming = VecDeque::<(usize, Answer<Permit>)>::new();
        let next = || {
            // A transfer that holds a slot never waits for another, or two could wait for each other.
            while unasked.peek().is_some()
                && let Some(slot) =
                    if coming.is_empty() { Some(self.slots.take()) } else { self.slots.try_take() }
                && let Some(range) = unasked.next()
            {
                let command = Command::Read(piece_of(buffer, offset, &range, &slot));
                coming.push_back((range.len(), connection.begin(&command, slot)));
            }
            let Some((len, answer)) = coming.pop_front() else { return Ok(None) };
            let (_, slot) = answer.wait().inspect_err(|_| coming.clear())?;
            Ok(unfilled.split_off_mut(..len).map(|piece| (slot, piece.chunks_mut(PART))))
        };
        copy_in_parts(bytes, next, |slot, at, part: &mut [u8]| {
            let (slot, range) = (slot.number(), at..at + part.len());
            // SAFETY: the permit is held, the worker has answered, and parts don't overlap.
            unsafe { connection.memory.with_slot(slot, range, |from| part.copy_from_slice(from)) }
        })
    }

    /// Trims the device, and gives the pages of idle slots back to the system.
    pub fn trim(&self) -> Result<(), DeviceError> {
        // The slots of earlier writes are idle once this is answered.
        self.connection.call::<()>(&Command::Marker)?;
        let idle: Vec<Permit> = std::iter::from_fn(|| self.slots.try_take()).collect();
        self.connection.call::<()>(&Command::Trim)?;
        for slot in &idle {
            // SAFETY: this thread has held the permit since before the worker unpinned every slot.
            unsafe { self.connection.memory.release(slot.number()) };
        }
        Ok(())
    }
}

/// Calls `copy` with each piece that `next` gives, the offset of each of its parts, and that part.
///
/// The threads share each piece, so that pieces finish in order. A piece is dropped as soon as its
/// parts are copied, without waiting for `next`, which may block.
fn copy_in_parts<P: Send + Sync, Parts: Iterator + Send>(
    bytes: usize,
    mut next: impl FnMut() -> Result<Option<(P, Parts)>, DeviceError> + Send,
    copy: impl Fn(&P, usize, Parts::Item) + Sync,
) -> Result<(), DeviceError> {
    let mut outcome = Ok(());
    let pieces = std::iter::from_fn(|| next().map_err(|error| outcome = Err(error)).ok()?);
    let parts = pieces.flat_map(|(piece, parts)| {
        let piece = Arc::new(piece);
        parts.enumerate().map(move |(index, part)| (Arc::clone(&piece), index * PART, part))
    });
    // The worker needs some of the cores.
    let lanes = lane_count(bytes, BYTES_PER_LANE, MOST_LANES.min(cores() * 3 / 4));
    copy_in_lanes(0..lanes, parts, |_, parts| {
        parts.for_each(|(piece, offset, part)| copy(&piece, offset, part));
        Ok(())
    })?;
    outcome
}

/// A slot that is being filled. It goes to the worker when the last thread lets go of it.
struct Outgoing<'a> {
    connection: &'a Connection,
    piece: Piece,
    slot: Option<Permit>,
}

impl Drop for Outgoing<'_> {
    fn drop(&mut self) {
        let slot = self.slot.take();
        self.connection.ask(&Command::Write(self.piece), move |_| drop(slot));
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
