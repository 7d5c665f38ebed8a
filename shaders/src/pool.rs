//! The buffer pool of the GPU backends.
//!
//! A device is one in-order queue, so a freed block can be handed out again at once: whatever uses
//! it next is queued after whatever used it last.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use registry_core::DeviceError;

/// What a pool holds, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolUsage {
    /// Handed out.
    pub used: u64,
    /// Kept for reuse.
    pub cached: u64,
    /// The most that `used` has been.
    pub peak: u64,
}

/// Keeps freed blocks by size. Dropping a `T` gives it back to the driver.
pub struct Pool<T> {
    limit: Option<u64>,
    state: Mutex<State<T>>,
}

struct State<T> {
    free: BTreeMap<u64, Vec<T>>,
    usage: PoolUsage,
}

impl<T> Pool<T> {
    /// A pool that never holds more than `limit` bytes, used and cached together.
    pub fn new(limit: Option<u64>) -> Self {
        Self {
            limit,
            state: Mutex::new(State { free: BTreeMap::new(), usage: PoolUsage::default() }),
        }
    }

    /// A block of at least `bytes`, and its size, which is a multiple of 256.
    ///
    /// If none is cached, `allocate` makes one. If that runs out of memory, the cache is emptied
    /// and it is called once more.
    pub fn take(
        &self,
        bytes: u64,
        mut allocate: impl FnMut(u64) -> Result<T, DeviceError>,
    ) -> Result<(T, u64), DeviceError> {
        let size = size_class(bytes);
        let mut state = self.state.lock();
        if let Some(block) = state.free.get_mut(&size).and_then(Vec::pop) {
            state.usage.cached -= size;
            state.hand_out(size);
            return Ok((block, size));
        }
        let room = self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(state.usage.used));
        // Rounding up alone must not break the limit.
        let size = if size > room { exact(bytes) } else { size };
        if size > room {
            return Err(DeviceError::OutOfMemory { requested: bytes, free: Some(room) });
        }
        // Sizes that keep changing would otherwise pile up blocks that nothing asks for again.
        let hoarding =
            state.usage.cached > state.usage.peak.max(size).saturating_mul(2).max(64 << 20);
        let evicted = (hoarding || state.usage.cached > room - size).then(|| state.empty());
        state.usage.used += size;
        drop(state);
        drop(evicted);

        let mut size_taken = size;
        let block = allocate(size).or_else(|error| match error {
            DeviceError::OutOfMemory { .. } => {
                self.trim();
                size_taken = exact(bytes);
                allocate(size_taken)
            }
            other => Err(other),
        });
        let mut state = self.state.lock();
        state.usage.used -= size;
        match block {
            Ok(block) => {
                state.hand_out(size_taken);
                Ok((block, size_taken))
            }
            Err(DeviceError::OutOfMemory { free, .. }) => {
                Err(DeviceError::OutOfMemory { requested: bytes, free })
            }
            Err(other) => Err(other),
        }
    }

    /// Keeps a block that `take` handed out with this `size`.
    pub fn give_back(&self, block: T, size: u64) {
        let mut state = self.state.lock();
        state.usage.used -= size;
        state.usage.cached += size;
        state.free.entry(size).or_default().push(block);
    }

    /// Drops every cached block.
    pub fn trim(&self) {
        let evicted = self.state.lock().empty();
        drop(evicted);
    }

    /// What the pool holds now.
    pub fn usage(&self) -> PoolUsage {
        self.state.lock().usage
    }
}

impl<T> State<T> {
    fn hand_out(&mut self, size: u64) {
        self.usage.used += size;
        self.usage.peak = self.usage.peak.max(self.usage.used);
    }

    fn empty(&mut self) -> BTreeMap<u64, Vec<T>> {
        self.usage.cached = 0;
        std::mem::take(&mut self.free)
    }
}

fn exact(bytes: u64) -> u64 {
    bytes.max(1).checked_next_multiple_of(256).unwrap_or(!255)
}

/// Eight sizes to each doubling, so at most an eighth of a block is wasted.
fn size_class(bytes: u64) -> u64 {
    let bytes = exact(bytes);
    bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 3)).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_block_serves_a_similar_size() {
        let pool = Pool::new(None);
        let (block, size) = pool.take(100_000, |_| Ok("first")).unwrap();
        pool.give_back(block, size);
        assert_eq!(pool.take(100_001, |_| Ok("second")), Ok(("first", size)));
        assert_eq!(pool.usage(), PoolUsage { used: size, cached: 0, peak: size });
    }

    #[test]
    fn the_limit_counts_cached_blocks_and_names_both_sizes() {
        let pool = Pool::new(Some(4096));
        let ((), size) = pool.take(3072, |_| Ok(())).unwrap();
        let refused = DeviceError::OutOfMemory { requested: 2048, free: Some(1024) };
        assert_eq!(pool.take(2048, |_| Ok(())), Err(refused));
        pool.give_back((), size);
        pool.take(2048, |_| Ok(())).unwrap();
        assert_eq!(pool.usage(), PoolUsage { used: 2048, cached: 0, peak: 3072 });
    }

    #[test]
    fn the_cache_is_emptied_before_memory_runs_out() {
        let pool = Pool::new(None);
        let ((), size) = pool.take(1024, |_| Ok(())).unwrap();
        pool.give_back((), size);
        let driver = |requested| match pool.usage().cached {
            0 => Ok(()),
            _ => Err(DeviceError::OutOfMemory { requested, free: None }),
        };
        assert_eq!(pool.take(4096, driver), Ok(((), 4096)));
    }
}
