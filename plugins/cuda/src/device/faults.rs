//! The word in which kernels report bad data.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use registry_core::{DeviceError, Faults};

use crate::driver::{Current, DeviceMemory, HostMemory};

/// The flag costs a copy to read, so it is read only after a kernel that can set it.
pub struct FaultFlag {
    flag: DeviceMemory,
    copy: HostMemory,
    /// How many dispatches that bind the flag have been queued.
    queued: AtomicU64,
    /// How many of them a finished check has covered.
    checked: AtomicU64,
}

/// A copy of the flag that is on its way, and the dispatches that it covers. Abandoning one, as a
/// wait that times out does, loses nothing: the flag is cleared only when it is reported.
pub struct Check(Option<u64>);

impl FaultFlag {
    pub fn new(current: &Current<'_>) -> Result<Self, DeviceError> {
        let (flag, copy) = (current.alloc(256)?, current.alloc_host(4)?);
        current.clear_word(&flag)?;
        Ok(Self { flag, copy, queued: AtomicU64::new(0), checked: AtomicU64::new(0) })
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.flag.address()
    }

    /// Notes that a kernel which binds the flag has been queued.
    #[inline]
    pub fn arm(&self) {
        self.queued.fetch_add(1, Ordering::Release);
    }

    /// Queues a copy of the flag, if it can have changed.
    pub fn fetch(&self, current: &Current<'_>) -> Result<Check, DeviceError> {
        let queued = self.queued.load(Ordering::Acquire);
        if queued <= self.checked.load(Ordering::Acquire) {
            return Ok(Check(None));
        }
        // SAFETY: `copy` outlives queued work, and the host touches it only atomically.
        unsafe { current.download(self.copy.start(), self.flag.address(), 4)? };
        Ok(Check(Some(queued)))
    }

    /// Raises and clears what `check` found. The stream must have passed it.
    pub fn report(&self, current: &Current<'_>, check: Check) -> Result<(), DeviceError> {
        let Check(Some(covered)) = check else { return Ok(()) };
        // SAFETY: the word is aligned and lives as long as `self`.
        let word = unsafe { AtomicU32::from_ptr(self.copy.start().cast()) };
        let faults = Faults(word.swap(0, Ordering::AcqRel));
        if faults != Faults::default() {
            current.clear_word(&self.flag)?;
        }
        self.checked.fetch_max(covered, Ordering::Release);
        faults.into_result()
    }
}
