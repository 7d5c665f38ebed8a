//! Buffer assignment: values whose live ranges don't overlap share a buffer.
//!
//! A value is live from the step that writes it to the last step that reads it. Values are placed
//! from the longest to the shortest, each in the smallest buffer of its dtype that is free for its
//! whole live range, or else in a new buffer of its own length. A buffer can't be cut into parts,
//! since an output starts at the beginning of its buffer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use registry_core::ext::Slot;

/// Which values may share a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Only those of one length, so that every output fills its buffer.
    SameLength,
    /// Any of one dtype. The buffers are then scratch that the caller supplies, and may be longer
    /// than they need be.
    BestFit,
}

/// A value that needs a buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct LiveRange {
    pub slot: Slot,
    /// The step that writes it, and the last step that reads it.
    pub first: usize,
    pub last: usize,
}

/// How many longer buffers are tried for a value at each end of the sizes. The limit keeps the time
/// linear when thousands of values are live together.
const TRIED: usize = 32;

/// The buffers, in order of dtype and then of falling length, and the buffer of each range.
pub(super) fn assign(ranges: &[LiveRange], sharing: Sharing) -> (Vec<Slot>, Vec<usize>) {
    let mut order: Vec<usize> = (0..ranges.len()).collect();
    order.sort_unstable_by_key(|&at| {
        let LiveRange { slot, first, .. } = ranges[at];
        (slot.dtype as u8, Reverse(slot.len), first, at)
    });
    let (mut buffers, mut buffer_of) = (Vec::<Slot>::new(), vec![0; ranges.len()]);
    // For each buffer, the ranges in it as a map from first step to last.
    let mut occupied: Vec<BTreeMap<usize, usize>> = Vec::new();
    for equal in order.chunk_by(|&a, &b| ranges[a].slot == ranges[b].slot) {
        let slot = ranges[equal[0]].slot;
        let longer = match sharing {
            Sharing::SameLength => 0..0,
            Sharing::BestFit => {
                buffers.partition_point(|buffer| (buffer.dtype as u8) < slot.dtype as u8)
                    ..buffers.len()
            }
        };
        let smallest = longer.clone().rev().take(TRIED);
        let tried = smallest
            .chain(longer.clone().take(TRIED.min(longer.len().saturating_sub(TRIED))).rev());
        // The buffers of this length, by the last step that uses each.
        let mut own = BinaryHeap::new();
        for &at in equal {
            let LiveRange { first, last, .. } = ranges[at];
            let is_free = |&buffer: &usize| {
                occupied[buffer].range(..=last).next_back().is_none_or(|(_, &end)| end < first)
            };
            let buffer = tried.clone().find(is_free).unwrap_or_else(|| {
                let reused = own.peek().is_some_and(|&Reverse((end, _))| end < first);
                let buffer = match reused.then(|| own.pop()).flatten() {
                    Some(Reverse((_, buffer))) => buffer,
                    None => {
                        buffers.push(slot);
                        buffers.len() - 1
                    }
                };
                own.push(Reverse((last, buffer)));
                buffer
            });
            if sharing == Sharing::BestFit {
                occupied.resize_with(buffers.len(), BTreeMap::new);
                occupied[buffer].insert(first, last);
            }
            buffer_of[at] = buffer;
        }
    }
    (buffers, buffer_of)
}

#[cfg(test)]
mod tests {
    use registry_core::DType;

    use super::*;

    fn range(len: usize, first: usize, last: usize) -> LiveRange {
        LiveRange { slot: Slot::new(DType::F32, len), first, last }
    }

    #[test]
    fn a_shrinking_chain_takes_turns_in_two_buffers() {
        let chain = [range(400, 0, 1), range(300, 1, 2), range(200, 2, 3), range(100, 3, 4)];
        let (buffers, buffer_of) = assign(&chain, Sharing::BestFit);
        assert_eq!(buffers.iter().map(|slot| slot.len).collect::<Vec<_>>(), [400, 300]);
        assert_eq!(buffer_of, [0, 1, 0, 1]);
        assert_eq!(assign(&chain, Sharing::SameLength).0.len(), 4);
    }

    #[test]
    fn no_two_live_values_share_and_best_fit_never_takes_more() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let ranges: Vec<_> = (0..random.usize(1..200))
                .map(|first| LiveRange {
                    slot: Slot::new(
                        [DType::F32, DType::I32][random.usize(..2)],
                        random.usize(1..9),
                    ),
                    first,
                    last: first + random.usize(..[4, 150][seed as usize % 2]),
                })
                .collect();
            let [same, best] = [Sharing::SameLength, Sharing::BestFit].map(|sharing| {
                let (buffers, of) = assign(&ranges, sharing);
                for (a, one) in ranges.iter().enumerate() {
                    let buffer = buffers[of[a]];
                    assert!(buffer.dtype == one.slot.dtype && buffer.len >= one.slot.len);
                    assert!(sharing == Sharing::BestFit || buffer == one.slot);
                    for (b, later) in ranges.iter().enumerate().skip(a + 1) {
                        assert!(of[a] != of[b] || one.last < later.first, "seed {seed}");
                    }
                }
                buffers.iter().map(|slot| slot.len).sum::<usize>()
            });
            assert!(best <= same, "seed {seed}");
        }
    }
}
