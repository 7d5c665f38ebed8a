//! Cuts the inner axis of a product, which is a list of equal runs, into blocks.

use std::ops::Range;

/// Parts of a run begin at multiples of this, which keeps vector loads aligned.
const GRAIN: usize = 16;

/// Blocks of nearly equal size. Each is some whole runs, or a part of one.
pub struct Blocks {
    runs: usize,
    run_len: usize,
    runs_each: usize,
    part_len: usize,
    /// It is at least 1, so that an empty sum is stored too.
    pub count: usize,
}

pub struct Block {
    pub runs: Range<usize>,
    /// The part of each of those runs.
    pub within: Range<usize>,
    /// Its first position along the whole axis.
    pub first: usize,
}

impl Block {
    pub fn len(&self) -> usize {
        self.runs.len() * self.within.len()
    }
}

impl Blocks {
    /// Blocks of at most `depth` terms, which is a multiple of the grain. A run is not empty.
    pub fn new(runs: usize, run_len: usize, depth: usize) -> Self {
        let even = |len: usize, most: usize| len.div_ceil(len.div_ceil(most).max(1)).max(1);
        let (runs_each, part_len) = match run_len > depth {
            true => (1, even(run_len, depth).next_multiple_of(GRAIN)),
            false => (even(runs, depth / run_len), run_len),
        };
        let count = (runs.div_ceil(runs_each) * run_len.div_ceil(part_len)).max(1);
        Self { runs, run_len, runs_each, part_len, count }
    }

    /// The terms in the longest block.
    pub fn depth(&self) -> usize {
        self.runs_each * self.part_len
    }

    pub fn get(&self, number: usize) -> Block {
        let parts = self.run_len.div_ceil(self.part_len);
        let (run, start) = (number / parts * self.runs_each, number % parts * self.part_len);
        Block {
            runs: run..self.runs.min(run + self.runs_each),
            within: start..self.run_len.min(start + self.part_len),
            first: run * self.run_len + start,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_follow_each_other_to_the_end_and_none_is_too_deep() {
        for (runs, run_len) in [(0, 3), (1, 1), (1, 513), (9, 64), (49, 3), (3, 1537), (700, 1)] {
            let (blocks, mut next) = (Blocks::new(runs, run_len, 512), 0);
            for block in (0..blocks.count).map(|at| blocks.get(at)) {
                assert!(block.first == next && block.len() <= blocks.depth().min(512));
                next += block.len();
            }
            assert_eq!(next, runs * run_len);
        }
    }
}
