//! A little working memory that each thread keeps between ops.

use std::cell::RefCell;

use super::{ALIGNMENT, Address};

/// A thread keeps no block that is larger than this.
const KEPT_BYTES: usize = 2 << 20;

thread_local! {
    /// A stack, since an op holds up to four blocks at once.
    static KEPT: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Aligned, initialised bytes of no particular value.
pub struct Scratch {
    start: Address,
    storage: Vec<u8>,
}

impl Scratch {
    pub fn new(bytes: usize) -> Self {
        let mut storage =
            KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        if storage.len() < bytes + ALIGNMENT {
            storage = vec![0; bytes + ALIGNMENT];
        }
        let base = storage.as_mut_ptr();
        let start = Address::of(base).add(base.addr().next_multiple_of(ALIGNMENT) - base.addr());
        Self { start, storage }
    }

    pub fn start(&self) -> Address {
        self.start
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.storage.len() <= KEPT_BYTES {
            // A thread that is ending has nowhere to keep it.
            let _ = KEPT.try_with(|kept| kept.borrow_mut().push(std::mem::take(&mut self.storage)));
        }
    }
}
