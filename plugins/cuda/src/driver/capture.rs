//! Keeps clear of another library's CUDA graph capture.
//!
//! While a stream is being captured in the default, global mode, the driver refuses every wait,
//! allocation and free on any thread, and each refusal invalidates the capture. A thread is exempt
//! while it is in the relaxed mode. Two things invalidate a capture even then, so the backend never
//! does them: `cuCtxSynchronize`, and waiting for, or holding back, a stream that is being captured.

use std::ffi::c_int;
use std::marker::PhantomData;

use super::table::{Captures, Handle};
use super::{Cuda, Error, code};

const MODE_RELAXED: c_int = 2;
const STATUS_NONE: c_int = 0;

/// Keeps this thread in the relaxed mode. Dropping it restores the mode that the thread had.
pub struct Relaxed(Option<(&'static Captures, c_int)>, PhantomData<*const ()>);

impl Relaxed {
    pub(super) const NOT: Self = Self(None, PhantomData);
}

impl Drop for Relaxed {
    #[inline]
    fn drop(&mut self) {
        if let Some((table, mode)) = &mut self.0 {
            // SAFETY: it swaps one integer with this thread's mode.
            unsafe { (table.exchange_mode)(mode) };
        }
    }
}

impl Cuda {
    pub(super) fn relax(&'static self) -> Relaxed {
        let swapped = self.captures.as_ref().and_then(|table| {
            let mut mode = MODE_RELAXED;
            // SAFETY: it swaps one integer with this thread's mode.
            (unsafe { (table.exchange_mode)(&mut mode) } == 0).then_some((table, mode))
        });
        Relaxed(swapped, PhantomData)
    }

    /// Whether work on `stream` would now become part of a capture.
    ///
    /// # Safety
    ///
    /// `stream` is a live stream, or names a default stream of the current context.
    pub(super) unsafe fn is_capturing(&self, stream: Handle) -> Result<bool, Error> {
        let Some(table) = &self.captures else { return Ok(false) };
        let mut status = STATUS_NONE;
        // SAFETY: it writes one integer, and the caller vouches for the stream.
        match unsafe { (table.is_capturing)(stream, &mut status) } {
            // The legacy stream is ordered with one that is being captured.
            code::CAPTURE_IMPLICIT => Ok(true),
            code => self.check("cuStreamIsCapturing", code).map(|()| status != STATUS_NONE),
        }
    }
}
