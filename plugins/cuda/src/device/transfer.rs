//! Copies between the host and the device.
//!
//! A write returns with the caller's bytes no longer needed. They could lie in memory that another
//! library has pinned, which the driver would read later, so they are always staged or waited for.

use std::collections::BTreeMap;
use std::sync::Arc;

use registry_core::DeviceError;
use registry_core::sync::Mutex;

use super::lanes::Lanes;
use crate::driver::{Current, Event, HostMemory};

/// Up to here, a transfer is one copy on the host and one by the driver.
const SMALL: usize = 256 << 10;
const RING_SEGMENTS: usize = 4;

/// The start and end of each [`Listing`].
type PinnedRanges = Arc<Mutex<BTreeMap<usize, usize>>>;

pub struct Transfers {
    ring: Mutex<Ring>,
    /// Idle buffers of `SMALL` bytes. Each reading thread takes its own, so none waits on another.
    landings: Mutex<Vec<HostMemory>>,
    lanes: Lanes,
    pinned: PinnedRanges,
}

impl Transfers {
    pub fn new(current: &Current<'_>) -> Result<Self, DeviceError> {
        Ok(Self {
            ring: Mutex::new(Ring::new(current)?),
            landings: Mutex::default(),
            lanes: Lanes::new(),
            pinned: PinnedRanges::default(),
        })
    }

    pub fn write(&self, current: &Current<'_>, to: u64, data: &[u8]) -> Result<(), DeviceError> {
        if data.is_empty() {
            return Ok(());
        }
        if data.len() <= SMALL {
            return self.ring.lock().write(current, to, data);
        }
        if !self.is_pinned(data)
            && let Some(lanes) = self.lanes.lease(current, data.len())?
        {
            return lanes.upload(current, to, data);
        }
        // SAFETY: `data` is borrowed until the stream is idle.
        unsafe { current.upload(to, data.as_ptr(), data.len())? };
        current.synchronize()
    }

    /// Returns once the stream has passed everything queued before the call.
    pub fn read(
        &self,
        current: &Current<'_>,
        from: u64,
        into: &mut [u8],
    ) -> Result<(), DeviceError> {
        if into.is_empty() {
            return current.synchronize();
        }
        if into.len() <= SMALL {
            if let Some(landing) = self.landing(current)? {
                // SAFETY: the landing holds `SMALL` bytes, and is ours alone until it is put back.
                unsafe {
                    current.download(landing.start(), from, into.len())?;
                    current.synchronize()?;
                    landing.start().copy_to_nonoverlapping(into.as_mut_ptr(), into.len());
                }
                self.landings.lock().push(landing);
                return Ok(());
            }
        } else if !self.is_pinned(into)
            && let Some(lanes) = self.lanes.lease(current, into.len())?
        {
            return lanes.download(current, from, into);
        }
        // SAFETY: `into` is borrowed until the stream is idle.
        unsafe { current.download(into.as_mut_ptr(), from, into.len())? };
        current.synchronize()
    }

    /// `None` if no more memory can be pinned.
    fn landing(&self, current: &Current<'_>) -> Result<Option<HostMemory>, DeviceError> {
        let idle = self.landings.lock().pop();
        match idle.map_or_else(|| current.alloc_host(SMALL), Ok) {
            Err(DeviceError::OutOfMemory { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    fn is_pinned(&self, bytes: &[u8]) -> bool {
        let start = bytes.as_ptr().addr();
        let pinned = self.pinned.lock();
        pinned.range(..=start).next_back().is_some_and(|(_, &end)| start + bytes.len() <= end)
    }

    pub fn alloc_pinned(
        &self,
        current: &Current<'_>,
        len: usize,
    ) -> Result<PinnedBuffer, DeviceError> {
        let memory = current.alloc_host(len)?;
        Ok(PinnedBuffer { _listing: self.list(memory.start(), len), memory, len })
    }

    /// # Safety
    ///
    /// The `len` bytes at `start` stay mapped as they are until the result is dropped.
    pub unsafe fn pin(
        &self,
        current: &Current<'_>,
        start: *mut u8,
        len: usize,
    ) -> Result<Box<dyn Send>, DeviceError> {
        // SAFETY: the caller vouches for the range.
        let registration = unsafe { current.register(start, len)? };
        Ok(Box::new((self.list(start, len), registration)))
    }

    fn list(&self, start: *mut u8, len: usize) -> Listing {
        self.pinned.lock().insert(start.addr(), start.addr() + len);
        Listing { start: start.addr(), ranges: self.pinned.clone() }
    }

    /// Gives back the staging memory that is idle.
    pub fn trim(&self) {
        let landings = std::mem::take(&mut *self.landings.lock());
        drop(landings);
        self.lanes.trim();
    }
}

/// Page-locked host memory, which the device copies to and from directly.
pub struct PinnedBuffer {
    _listing: Listing,
    memory: HostMemory,
    len: usize,
}

impl AsMut<[u8]> for PinnedBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised, and no transfer outlasts its borrow of them.
        unsafe { std::slice::from_raw_parts_mut(self.memory.start(), self.len) }
    }
}

/// Has transfers take a range as pinned.
struct Listing {
    start: usize,
    ranges: PinnedRanges,
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.ranges.lock().remove(&self.start);
    }
}

/// Stages small writes one after another, so that they cost no event and no wait until it wraps.
struct Ring {
    memory: HostMemory,
    /// For each segment of `SMALL` bytes, the point after the last copy from it.
    drained: Vec<Event>,
    segment: usize,
    used: usize,
}

impl Ring {
    fn new(current: &Current<'_>) -> Result<Self, DeviceError> {
        let memory = current.alloc_host(RING_SEGMENTS * SMALL)?;
        let drained = (0..RING_SEGMENTS).map(|_| current.event()).collect::<Result<_, _>>()?;
        Ok(Self { memory, drained, segment: 0, used: 0 })
    }

    /// `data` has at most `SMALL` bytes.
    fn write(&mut self, current: &Current<'_>, to: u64, data: &[u8]) -> Result<(), DeviceError> {
        if self.used + data.len() > SMALL {
            let next = (self.segment + 1) % RING_SEGMENTS;
            self.drained[self.segment].record(current)?;
            self.drained[next].wait()?;
            (self.segment, self.used) = (next, 0);
        }
        let offset = self.segment * SMALL + self.used;
        self.used += data.len().next_multiple_of(256);
        // SAFETY: the range lies in the segment. No queued copy reads it, and it is not written
        // again until the segment's event has been recorded and reached.
        unsafe {
            let staged = self.memory.start().add(offset);
            staged.copy_from_nonoverlapping(data.as_ptr(), data.len());
            current.upload(to, staged, data.len())
        }
    }
}
