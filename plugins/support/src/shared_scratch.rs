//! The scratch buffers of kernels within graphs, such as the parts of a split product.
//!
//! A device is one in-order queue, so one set serves all of its graphs. The set is as large as the
//! most demanding of them needed, and is freed with the last.

use std::sync::{Arc, Weak};

use registry_core::DeviceError;
use registry_core::sync::{Mutex, MutexGuard};

/// Each buffer, after its size in bytes.
type Buffers<B> = Vec<(u64, B)>;

/// What a device keeps, to find the set that its graphs have.
pub struct SharedScratch<B>(Mutex<Weak<Mutex<Buffers<B>>>>);

/// A graph's share in the set.
pub struct ScratchShare<B>(Arc<Mutex<Buffers<B>>>);

impl<B> Default for SharedScratch<B> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<B> SharedScratch<B> {
    /// A share for a graph whose ops each need buffers of these sizes. `allocate` takes bytes.
    pub fn share<'a>(
        &self,
        ops: impl IntoIterator<Item = &'a [u64]>,
        mut allocate: impl FnMut(u64) -> Result<B, DeviceError>,
    ) -> Result<ScratchShare<B>, DeviceError> {
        let mut largest = Vec::new();
        for sizes in ops {
            largest.resize(largest.len().max(sizes.len()), 0);
            largest.iter_mut().zip(sizes).for_each(|(most, &bytes)| *most = bytes.max(*most));
        }
        if largest.is_empty() {
            return Ok(ScratchShare(Arc::default()));
        }
        let mut known = self.0.lock();
        let share = ScratchShare(known.upgrade().unwrap_or_default());
        *known = Arc::downgrade(&share.0);
        let mut buffers = share.buffers();
        for (at, bytes) in largest.into_iter().enumerate() {
            match buffers.get_mut(at) {
                Some(buffer) if buffer.0 >= bytes => {}
                Some(buffer) => *buffer = (bytes, allocate(bytes)?),
                None => buffers.push((bytes, allocate(bytes)?)),
            }
        }
        drop(buffers);
        Ok(share)
    }
}

impl<B> ScratchShare<B> {
    /// The buffers. Hold them while a replay is queued, since a new graph may replace one.
    pub fn buffers(&self) -> MutexGuard<'_, Buffers<B>> {
        self.0.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn graphs_share_the_largest_buffers_until_the_last_is_dropped() {
        let shared = SharedScratch::default();
        let share = |ops: &[&[u64]]| shared.share(ops.iter().copied(), Ok).unwrap();
        let (first, second) = (share(&[&[8, 4], &[2, 6]]), share(&[&[16]]));
        assert_eq!(*first.buffers(), [(16, 16), (6, 6)]);
        assert!(share(&[&[]]).buffers().is_empty());
        drop((first, second));
        assert_eq!(*share(&[&[1]]).buffers(), [(1, 1)]);
    }
}
