//! Keeps freed memory for reuse, and refuses what would not fit.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use registry_core::ext::Metrics;
use registry_core::{DType, DeviceError};

use super::Address;
use super::block::{ALIGNMENT, Block};
use crate::system::System;
use crate::workers::Workers;

/// The system is asked what is free each time this much has been taken from it. So much is also
/// left free, to cover what is taken in between.
const CHECK_INTERVAL: usize = 16 << 20;
/// The cache may always grow to this size, and beyond it to twice the peak of live buffers.
const SMALL_CACHE: usize = 64 << 20;

pub struct Pool {
    system: System,
    limit: usize,
    /// A quarter of the machine's memory.
    largest_cache: usize,
    state: Mutex<State>,
    /// Held while memory is taken from the system, so that two threads can't both be promised the
    /// same free bytes. It counts the bytes taken since the last check.
    growth: Mutex<usize>,
}

#[derive(Default)]
struct State {
    spare: BTreeMap<usize, Vec<Block>>,
    used: usize,
    cached: usize,
    peak: usize,
}

/// A buffer of the cpu device.
pub struct Buffer {
    start: Address,
    bytes: usize,
    dtype: DType,
    /// `None` only while it is dropped.
    block: Option<Block>,
    pool: Arc<Pool>,
}

/// Rounds up by at most an eighth, so that near sizes share blocks.
fn size_class(bytes: usize) -> usize {
    bytes.next_multiple_of(((1 << bytes.ilog2()) / 8).max(ALIGNMENT))
}

impl Pool {
    pub fn new(system: System, limit: Option<u64>) -> Arc<Self> {
        let clamp = |bytes: u64| bytes.min(isize::MAX as u64) as usize;
        Arc::new(Self {
            limit: clamp(limit.unwrap_or(u64::MAX)),
            largest_cache: system.memory().total.map_or(SMALL_CACHE, |total| clamp(total / 4)),
            system,
            state: Mutex::default(),
            growth: Mutex::new(0),
        })
    }

    pub fn alloc(
        self: &Arc<Self>,
        dtype: DType,
        len: usize,
        workers: &Workers,
    ) -> Result<Buffer, DeviceError> {
        let bytes = len.saturating_mul(dtype.size());
        let spare = (bytes <= self.limit).then(|| self.state.lock().reuse(bytes)).flatten();
        let block = spare.map_or_else(|| self.grow(bytes, workers), Ok)?;
        Ok(Buffer { start: block.start(), bytes, dtype, block: Some(block), pool: self.clone() })
    }

    fn grow(&self, bytes: usize, workers: &Workers) -> Result<Block, DeviceError> {
        let mut unchecked = self.growth.lock();
        *unchecked = unchecked.saturating_add(bytes);
        let check = *unchecked >= CHECK_INTERVAL;
        let block = self.take_from_system(bytes, check, workers).or_else(|_| {
            self.trim();
            self.take_from_system(bytes, true, workers)
        })?;
        if check {
            *unchecked = 0;
        }
        self.state.lock().count_used(block.capacity());
        Ok(block)
    }

    fn take_from_system(
        &self,
        bytes: usize,
        check: bool,
        workers: &Workers,
    ) -> Result<Block, DeviceError> {
        let held = {
            let state = self.state.lock();
            state.used + state.cached
        };
        let limited = self.limit < isize::MAX as usize;
        let under_limit = self.limit.saturating_sub(held) as u64;
        let in_system = check.then(|| self.system.memory().free).flatten();
        let in_system = in_system.map(|free| free.saturating_sub(CHECK_INTERVAL as u64));
        let free = in_system.into_iter().chain(limited.then_some(under_limit)).min();
        let refusal = DeviceError::OutOfMemory { requested: bytes as u64, free };
        let room = free.unwrap_or(under_limit);
        if bytes as u64 > room {
            return Err(refusal);
        }
        // Under a limit nothing is rounded up, so that every byte of it can be used.
        let class = size_class(bytes.max(1));
        let capacity = if limited || class as u64 > room || bytes == 0 { bytes } else { class };
        Block::new(capacity, workers).ok_or(refusal)
    }

    pub fn trim(&self) {
        let mut state = self.state.lock();
        state.spare.clear();
        state.cached = 0;
    }

    pub fn report(&self, metrics: &mut Metrics) {
        let state = self.state.lock();
        metrics.pool_used = Some(state.used as u64);
        metrics.pool_cached = Some(state.cached as u64);
        metrics.pool_peak = Some(state.peak as u64);
    }

    fn release(&self, block: Block) {
        let mut state = self.state.lock();
        let capacity = block.capacity();
        state.used -= capacity;
        let bound = state.peak.saturating_mul(2).max(SMALL_CACHE).min(self.largest_cache);
        if capacity > bound {
            return;
        }
        while state.cached + capacity > bound
            && let Some((size, blocks)) = state.spare.pop_last()
        {
            state.cached -= size * blocks.len();
        }
        state.cached += capacity;
        state.spare.entry(capacity).or_default().push(block);
    }
}

impl State {
    fn reuse(&mut self, bytes: usize) -> Option<Block> {
        let largest = if bytes == 0 { 0 } else { size_class(bytes) };
        let (&capacity, blocks) = self.spare.range_mut(bytes..=largest).next()?;
        let block = blocks.pop()?;
        if blocks.is_empty() {
            self.spare.remove(&capacity);
        }
        self.cached -= capacity;
        self.count_used(capacity);
        Some(block)
    }

    fn count_used(&mut self, capacity: usize) {
        self.used += capacity;
        self.peak = self.peak.max(self.used);
    }
}

impl Buffer {
    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn start(&self) -> Address {
        self.start
    }

    /// The address of `len` bytes from `offset`, if they are all in the buffer.
    pub(crate) fn range(&self, offset: usize, len: usize) -> Result<Address, DeviceError> {
        if offset.checked_add(len).is_some_and(|end| end <= self.bytes) {
            return Ok(self.start.add(offset));
        }
        let (bytes, dtype) = (self.bytes, self.dtype());
        Err(DeviceError::Invalid(format!(
            "{len} bytes at {offset} lie outside a {dtype} buffer of {bytes} bytes"
        )))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            self.pool.release(block);
        }
    }
}
