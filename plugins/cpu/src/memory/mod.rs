//! Buffers, and the pool that they come from.

mod block;
mod pool;
mod scratch;

pub use block::ALIGNMENT;
pub use pool::{Buffer, Pool};
pub use scratch::Scratch;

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
    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_offset(bytes))
    }

    #[inline(always)]
    pub fn ptr<T>(self) -> *mut T {
        self.0.cast()
    }

    /// # Safety
    ///
    /// `len` values start here, which nothing writes while the slice lives.
    #[inline(always)]
    pub unsafe fn slice<'a, T>(self, len: usize) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.ptr(), len) }
    }

    /// # Safety
    ///
    /// `len` values start here, which nothing else uses while the slice lives.
    #[inline(always)]
    pub unsafe fn slice_mut<'a, T>(self, len: usize) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.ptr(), len) }
    }
}
