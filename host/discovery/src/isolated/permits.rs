//! A fixed set of numbered permits, which a thread waits for when all are out.

use std::sync::Arc;

use registry_core::sync::{Condvar, Mutex};

pub(super) struct Permits {
    /// The latest to come back goes out first, so that light use touches only one.
    free: Mutex<Vec<usize>>,
    returned: Condvar,
}

/// Dropping it gives it back.
pub(super) struct Permit {
    home: Arc<Permits>,
    number: usize,
}

impl Permits {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { free: Mutex::new((0..count).collect()), returned: Condvar::new() })
    }

    pub fn take(self: &Arc<Self>) -> Permit {
        let mut free = self.free.lock();
        loop {
            if let Some(number) = free.pop() {
                return Permit { home: self.clone(), number };
            }
            free = self.returned.wait_while(free, |free| free.is_empty());
        }
    }

    pub fn try_take(self: &Arc<Self>) -> Option<Permit> {
        self.free.lock().pop().map(|number| Permit { home: self.clone(), number })
    }
}

impl Permit {
    pub fn number(&self) -> usize {
        self.number
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.home.free.lock().push(self.number);
        self.home.returned.notify_one();
    }
}
