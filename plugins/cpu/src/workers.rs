//! Spreads a range of independent items over threads.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The least work worth waking a thread for, in simple operations on one element.
const GRAIN: usize = 1 << 17;
/// Several shares to a thread, so that a slow or late one holds nobody up.
const SHARES_PER_THREAD: usize = 8;

pub struct Workers {
    threads: usize,
    /// The threads start with the first large op. The number is the process that has them.
    pool: OnceLock<Option<(ThreadPool, u32)>>,
}

impl Workers {
    pub fn new(threads: usize) -> Self {
        Self { threads, pool: OnceLock::new() }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// `None` if the caller's thread is the only one, as it is after a fork.
    fn pool(&self) -> Option<&ThreadPool> {
        if self.threads == 1 {
            return None;
        }
        let start = || {
            let builder = ThreadPoolBuilder::new().num_threads(self.threads);
            let pool = builder.thread_name(|index| format!("registry-cpu-{index}")).build();
            let pool = pool.inspect_err(|error| log::warn!("computing on one thread: {error}"));
            Some((pool.ok()?, std::process::id()))
        };
        let (pool, process) = self.pool.get_or_init(start).as_ref()?;
        (*process == std::process::id()).then_some(pool)
    }

    /// Calls `work` on ranges that cover `0..items` once, where an item is `cost` operations.
    pub fn split(&self, items: usize, cost: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
        let shares = (items.saturating_mul(cost) / GRAIN).min(items);
        let Some(pool) = (shares > 1).then(|| self.pool()).flatten() else {
            return work(0..items);
        };
        let share = items.div_ceil(shares.min(self.threads * SHARES_PER_THREAD));
        let next = AtomicUsize::new(0);
        let take_shares = || {
            loop {
                let start = next.fetch_add(share, Ordering::Relaxed);
                if start >= items {
                    break;
                }
                work(start..items.min(start + share));
            }
        };
        pool.in_place_scope(|scope| {
            for _ in 1..self.threads.min(shares) {
                scope.spawn(|_| take_shares());
            }
            take_shares();
        });
    }
}
