//! The device's buffers. It takes memory from the system only if the system has it to give.

use std::sync::Arc;

use registry_core::ext::Metrics;
use registry_core::sync::Mutex;
use registry_core::{DType, DeviceError};
use registry_support::{BufferPool, PoolConfig};

use super::Address;
use super::block::{ALIGNMENT, Block};
use crate::system::System;
use crate::workers::Workers;

/// The system is asked what is free each time this much has been taken from it. So much is also
/// left free, to cover what is taken in between.
const CHECK_INTERVAL: u64 = 16 << 20;
/// The bound on the cache where the size of the machine's memory is unknown.
const SMALL_CACHE: u64 = 64 << 20;

pub struct Pool {
    system: System,
    blocks: BufferPool<Block>,
    /// Held while memory is taken from the system, so that two threads can't both be promised the
    /// same free bytes. It counts the bytes taken since the last check.
    growth: Mutex<u64>,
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

impl Pool {
    pub fn new(system: System, limit: Option<u64>) -> Arc<Self> {
        let blocks = BufferPool::new(PoolConfig {
            limit,
            max_cached: Some(system.memory().total.map_or(SMALL_CACHE, |total| total / 4)),
            // Under a limit nothing is rounded up, so that every byte of it can be used.
            granularity: limit.is_none().then_some(ALIGNMENT as u64),
        });
        Arc::new(Self { system, blocks, growth: Mutex::new(0) })
    }

    pub fn alloc(
        self: &Arc<Self>,
        dtype: DType,
        len: usize,
        workers: &Workers,
    ) -> Result<Buffer, DeviceError> {
        let bytes = len.saturating_mul(dtype.size());
        let (block, _) = self.blocks.take(bytes as u64, |size| self.grow(size, workers))?;
        Ok(Buffer { start: block.start(), bytes, dtype, block: Some(block), pool: self.clone() })
    }

    fn grow(&self, size: u64, workers: &Workers) -> Result<Block, DeviceError> {
        let mut unchecked = self.growth.lock();
        *unchecked = unchecked.saturating_add(size);
        let check = *unchecked >= CHECK_INTERVAL;
        let free = check.then(|| self.system.memory().free).flatten();
        let free = free.map(|free| free.saturating_sub(CHECK_INTERVAL));
        let capacity = usize::try_from(size).ok().filter(|_| free.is_none_or(|free| size <= free));
        let block = capacity.and_then(|capacity| Block::new(capacity, workers));
        let block = block.ok_or(DeviceError::OutOfMemory { requested: size, free })?;
        if check {
            *unchecked = 0;
        }
        Ok(block)
    }

    pub fn trim(&self) {
        self.blocks.trim();
    }

    pub fn report(&self, metrics: &mut Metrics) {
        let usage = self.blocks.usage();
        metrics.pool_used = Some(usage.used);
        metrics.pool_cached = Some(usage.cached);
        metrics.pool_peak = Some(usage.peak);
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
            let size = block.capacity() as u64;
            self.pool.blocks.give_back(block, size);
        }
    }
}
