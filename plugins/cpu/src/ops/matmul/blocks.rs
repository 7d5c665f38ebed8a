//! Cuts the output of a product into blocks, which threads share.
//!
//! The cut depends on the number of threads, and the result must not. `gemm` adds in another order
//! for an output with few elements or a side of 1, so no cut leaves a block like that.

use std::ops::Range;

/// The most elements of an output for which `gemm` has kernels of their own.
const SMALL_OUTPUT: usize = 256;
/// Blocks begin at multiples of these many rows and columns, which suit the vector registers.
const GRAIN: [usize; 2] = [8, 64];

/// One axis of the output, in `parts` nearly equal ranges of at least one grain.
#[derive(Clone, Copy)]
pub struct Cut {
    len: usize,
    grain: usize,
    pub parts: usize,
}

impl Cut {
    /// As near to `wanted` parts as is possible with parts of about `longest` or less.
    fn new(len: usize, grain: usize, wanted: usize, longest: usize) -> Self {
        let parts = wanted.max(len.div_ceil(longest)).min(len / grain).max(1);
        Self { len, grain, parts }
    }

    /// The last part also takes what is less than a grain.
    pub fn range(self, part: usize) -> Range<usize> {
        let grains = self.len / self.grain;
        let (each, extra) = (grains / self.parts, grains % self.parts);
        let start = |part: usize| (part * each + part.min(extra)) * self.grain;
        start(part)..if part + 1 == self.parts { self.len } else { start(part + 1) }
    }

    /// The length of the longest part.
    pub fn longest(self) -> usize {
        self.range(0).len().max(self.range(self.parts - 1).len())
    }
}

/// Cuts `m` rows and `n` columns into about `wanted` blocks, with the least to pack for each. The
/// sides of a block are about `longest` or less.
pub fn cut([m, n]: [usize; 2], wanted: usize, longest: usize) -> [Cut; 2] {
    let grain = |own: usize, across: usize| (SMALL_OUTPUT / across + 1).next_multiple_of(own);
    let (rows, columns) = (grain(GRAIN[0], n.min(GRAIN[1])), grain(GRAIN[1], m.min(GRAIN[0])));
    let grid =
        |down| [Cut::new(m, rows, down, longest), Cut::new(n, columns, wanted / down, longest)];
    let cost = |grid: &[Cut; 2]| {
        let [height, width] = grid.map(Cut::longest);
        // Packing an element takes about as long as this many multiplications.
        height * width + 32 * (height + width)
    };
    let grids = (1..=wanted).filter(|&down| wanted.is_multiple_of(down)).map(grid);
    grids.min_by_key(cost).unwrap_or_else(|| grid(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_cover_the_output_and_none_is_small_unless_it_is_the_whole() {
        let sides = [1, 2, 3, 7, 9, 17, 65, 129, 300, 1025];
        for (m, n) in sides.into_iter().flat_map(|m| sides.map(|n| (m, n))) {
            for wanted in [1, 2, 6, 16, 64] {
                let [rows, columns] = cut([m, n], wanted, 512).map(|cut| {
                    let ranges: Vec<_> = (0..cut.parts).map(|part| cut.range(part)).collect();
                    assert!(ranges.iter().cloned().flatten().eq(0..cut.len));
                    ranges.iter().map(Range::len).min().unwrap()
                });
                assert!(rows * columns > SMALL_OUTPUT || (rows, columns) == (m, n), "{m} x {n}");
                assert_eq!((rows == 1, columns == 1), (m == 1, n == 1));
            }
        }
    }
}
