//! The scratch buffers that all the signatures of a graph share.
//!
//! Each signature needs, for each dtype, some buffers of falling lengths. Its longest is mapped to the
//! longest here, its second to the second, and so on, and a buffer grows if it is too short.

use std::sync::Arc;

use registry_core::ext::Slot;

use crate::Result;
use crate::device::Device;
use crate::storage::Storage;

/// The most that the shared buffers may take, as a multiple of what the largest signature needs.
const MOST_EXCESS: f64 = 1.25;
/// A buffer this large is never rounded up, since a device's own limit may lie just above it.
const LARGE: usize = 1 << 30;
/// Fewer bytes than this aren't worth giving back to the driver.
const LEAST_TRIMMED: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Scratch {
    /// In order of dtype, then of falling length.
    buffers: Vec<Arc<Storage>>,
    /// The most bytes that one signature has needed.
    largest: usize,
    /// The bytes that the backend's pool may hold for shapes that have been left behind.
    abandoned: usize,
}

pub(super) fn bytes(slots: &[Slot]) -> usize {
    slots.iter().map(|slot| slot.len * slot.dtype.size()).sum()
}

/// For each of `needs`, the position among `have` of the buffer that has its dtype and its rank.
fn matches(have: &[Slot], needs: &[Slot]) -> Vec<Option<usize>> {
    let mut found = Vec::with_capacity(needs.len());
    for alike in needs.chunk_by(|a, b| a.dtype == b.dtype) {
        let dtype = alike[0].dtype;
        let start = have.partition_point(|slot| (slot.dtype as u8) < dtype as u8);
        let positions = start..start + alike.len();
        found.extend(positions.map(|at| have.get(at).filter(|it| it.dtype == dtype).map(|_| at)));
    }
    found
}

/// The buffers to have, so that `needs` fit and as many as possible of `have` are left as they are.
///
/// A buffer that grows is rounded up by at most an eighth, so that shapes which grow a little at a
/// time seldom replace it.
fn grown(have: &[Slot], needs: &[Slot], largest: usize) -> Vec<Slot> {
    let mut slots = have.to_vec();
    for (need, found) in needs.iter().zip(matches(have, needs)) {
        match found.map(|at| &mut slots[at]) {
            Some(slot) if slot.len >= need.len => {}
            Some(slot) if bytes(&[*need]) >= LARGE => *slot = *need,
            Some(slot) => {
                slot.len = need.len.next_multiple_of((need.len.next_power_of_two() / 16).max(1))
            }
            None => slots.push(*need),
        }
    }
    slots.sort_by_key(|slot| (slot.dtype as u8, std::cmp::Reverse(slot.len)));
    if bytes(&slots) as f64 <= MOST_EXCESS * largest as f64 { slots } else { needs.to_vec() }
}

impl Scratch {
    fn slots(&self) -> Vec<Slot> {
        self.buffers.iter().map(|buffer| buffer.slot()).collect()
    }

    pub fn bytes(&self) -> usize {
        self.buffers.iter().map(|buffer| buffer.bytes()).sum()
    }

    /// A buffer for each of `needs` that is at least as long, if they are all here.
    pub fn find(&self, needs: &[Slot]) -> Option<Vec<&Arc<Storage>>> {
        let found = matches(&self.slots(), needs).into_iter().zip(needs);
        found
            .map(|(at, need)| {
                Some(&self.buffers[at?]).filter(|it| it.buffer.capacity() >= need.len)
            })
            .collect()
    }

    /// Grows or replaces buffers until they cover `needs`.
    pub fn grow(&mut self, device: &Device, needs: &[Slot]) -> Result<()> {
        self.largest = self.largest.max(bytes(needs));
        let wanted = grown(&self.slots(), needs, self.largest);
        // What the other signatures need, and the rounding, must not be what runs the device out.
        self.replace(device, &wanted).or_else(|_| self.replace(device, needs))
    }

    fn replace(&mut self, device: &Device, wanted: &[Slot]) -> Result<()> {
        let (have, before) = (self.slots(), self.bytes());
        let same = |(at, slot): (Option<usize>, &Slot)| at.filter(|&at| have[at] == *slot);
        let kept = matches(&have, wanted).into_iter().zip(wanted).map(same);
        let kept: Vec<_> = kept.map(|at| Some(Arc::clone(&self.buffers[at?]))).collect();
        self.buffers.clear();
        self.abandon(device, before - kept.iter().flatten().map(|it| it.bytes()).sum::<usize>())?;
        let buffer = |(kept, slot): (Option<_>, &Slot)| match kept {
            Some(kept) => Ok(kept),
            None => device.alloc(slot.dtype, slot.len).map(Arc::new),
        };
        self.buffers = kept.into_iter().zip(wanted).map(buffer).collect::<Result<_>>()?;
        Ok(())
    }

    /// Notes memory of sizes that may never be asked for again. The backend's pool would keep it, so
    /// the pool is emptied once there is enough.
    pub fn abandon(&mut self, device: &Device, bytes: usize) -> Result<()> {
        self.abandoned += bytes;
        if self.abandoned <= LEAST_TRIMMED.max(self.largest / 16) {
            return Ok(());
        }
        self.abandoned = 0;
        device.handle().trim().map_err(|error| device.error(error))
    }
}

#[cfg(test)]
mod tests {
    use registry_core::DType;

    use super::*;

    fn floats(lens: &[usize]) -> Vec<Slot> {
        lens.iter().map(|&len| Slot::new(DType::F32, len)).collect()
    }

    #[test]
    fn only_the_buffers_that_are_too_short_grow() {
        assert_eq!(
            grown(&floats(&[900, 100]), &floats(&[800, 130, 9]), 4000),
            floats(&[900, 144, 9])
        );
    }

    #[test]
    fn any_series_of_needs_is_met_within_the_bound() {
        for seed in 0..100 {
            let (mut random, mut have, mut largest) =
                (fastrand::Rng::with_seed(seed), Vec::new(), 0);
            for _ in 0..30 {
                let mut needs: Vec<Slot> = (0..random.usize(..7))
                    .map(|_| {
                        Slot::new([DType::F32, DType::U8][random.usize(..2)], random.usize(1..5000))
                    })
                    .collect();
                needs.sort_by_key(|slot| (slot.dtype as u8, std::cmp::Reverse(slot.len)));
                largest = largest.max(bytes(&needs));
                have = grown(&have, &needs, largest);
                let mut found = matches(&have, &needs).into_iter().zip(&needs);
                assert!(found.all(|(at, need)| have[at.unwrap()].len >= need.len), "seed {seed}");
                assert!(bytes(&have) as f64 <= 1.25 * largest as f64, "seed {seed}");
            }
        }
    }
}
