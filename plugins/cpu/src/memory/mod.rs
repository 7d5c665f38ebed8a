//! Buffers, and the pool that they come from.

mod block;
mod pool;

pub use pool::{Buffer, Pool};

/// A place in memory that threads may share. Whoever reads or writes there must show that it is in
/// bounds, and that no other thread writes it meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(*mut u8);

// SAFETY: it is only a number until it is used in an `unsafe` block.
unsafe impl Send for Address {}
// SAFETY: as for `Send`.
unsafe impl Sync for Address {}

impl Address {
    #[inline(always)]
    pub fn of<T>(pointer: *const T) -> Self {
        Self(pointer.cast_mut().cast())
    }

    #[inline(always)]
    pub fn add(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    #[inline(always)]
    pub fn ptr<T>(self) -> *mut T {
        self.0.cast()
    }
}
