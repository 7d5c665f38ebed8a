//! A lock that a forked child never finds taken.

use registry_core::fork::Hold;
use registry_core::sync::Mutex;

/// Guards what tensors carry into a forked child, which can't be started afresh there.
#[derive(Default)]
pub(crate) struct BriefLock<T>(Mutex<T>);

impl<T> BriefLock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// A fork waits for `change`, so that must wait for nothing itself.
    #[inline]
    pub fn with<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let _hold = Hold::take();
        change(&mut self.0.lock())
    }

    /// Gives the old value back, since dropping a buffer can wait for its device.
    #[inline]
    pub fn replace(&self, new: T) -> T {
        self.with(|value| std::mem::replace(value, new))
    }
}

impl<T: Clone> BriefLock<T> {
    #[inline]
    pub fn get(&self) -> T {
        self.with(|value| value.clone())
    }
}
