//! The online softmax of flash attention. Each lane is a query, so nothing is combined across lanes.
#![allow(clippy::needless_range_loop)]

use super::curve::{ABREAST, exp};
use crate::loops::Patch;
use crate::memory::Address;
use crate::simd::Vector;

/// A block of scores, and the running state of its queries. Every matrix has a column for each query,
/// in whole vectors.
pub struct Scores {
    /// A row for each key. They become weights, relative to the new peaks.
    pub scores: Patch,
    pub keys: usize,
    pub queries: usize,
    /// What to add to the scores first. Its rows are contiguous, or each is one value.
    pub shifts: Option<Patch>,
    /// The greatest score so far, which starts finite.
    pub peaks: Address,
    /// The sums so far, in this many rows, which are rescaled to the new peaks. The first row is the
    /// sum of the weights, to which the new ones are added.
    pub sums: Patch,
    pub sum_rows: usize,
}

/// # Safety
///
/// As for [`FloatKernels::softmax`](super::FloatKernels::softmax), and the processor has `V`.
pub unsafe fn run<V: Vector>(block: &Scores) {
    // SAFETY: the caller's promise.
    unsafe {
        V::enabled(
            #[inline(always)]
            || {
                for query in (0..block.queries).step_by(V::LANES) {
                    column::<V>(block, query);
                }
            },
        )
    }
}

/// # Safety
///
/// As for [`run`], and a vector of the block's queries starts at `query`.
#[inline(always)]
unsafe fn column<V: Vector>(block: &Scores, query: usize) {
    let (scores, sums) = (block.scores.corner(0, query), block.sums.corner(0, query));
    let peaks = block.peaks.add(query * size_of::<f32>());
    // SAFETY: the caller's promise.
    unsafe {
        let old = V::load(peaks);
        // Two maxima take turns, which hides their latency. A NaN's weight is NaN whatever they do.
        let (mut peak, mut other) = (old, old);
        for key in 0..block.keys {
            let place = scores.corner(key, 0).start;
            let mut score = V::load(place);
            if let Some(shifts) = block.shifts {
                let shift = shifts.corner(key, query).start;
                let shift =
                    if shifts.column_step == 0 { V::splat(*shift.ptr()) } else { V::load(shift) };
                score = score.add(shift);
                score.store(place);
            }
            (peak, other) = (other, peak.at_least(score));
        }
        let (peak, mut total) = (peak.at_least(other), V::of(0.0));
        peak.store(peaks);
        for first in (0..block.keys).step_by(ABREAST) {
            let mut weights = [peak; ABREAST];
            for at in 0..ABREAST {
                weights[at] =
                    V::load(scores.corner((first + at).min(block.keys - 1), 0).start).sub(peak);
            }
            weights = exp(weights);
            for at in 0..ABREAST {
                if first + at < block.keys {
                    weights[at].store(scores.corner(first + at, 0).start);
                    total = total.add(weights[at]);
                }
            }
        }
        let factor = exp([old.sub(peak); ABREAST])[0];
        V::load(sums.start).mul_add(factor, total).store(sums.start);
        for row in 1..block.sum_rows {
            let place = sums.corner(row, 0).start;
            V::load(place).mul(factor).store(place);
        }
    }
}
