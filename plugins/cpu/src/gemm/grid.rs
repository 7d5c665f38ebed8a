//! Cuts the output of a product into jobs, which threads share. The cut changes no result.

use std::ops::Range;

use crate::kernels::TILE_ROWS;

/// More than one, so that a slow or late thread holds nobody up.
const JOBS_PER_THREAD: usize = 4;
/// What it costs a job to fetch one row of the left operand, in columns of its output.
const ROW_COST: usize = 8;

/// What suits the caches and the kernels.
#[derive(Clone, Copy)]
pub struct Limits {
    /// About the most rows and columns of a job.
    pub largest: [usize; 2],
    /// The kernels' width.
    pub width: usize,
    /// What it costs a job to fetch one column of the right operand, in rows of its output.
    pub column_cost: usize,
}

/// Jobs of one size, but for those at the edges.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    shape: [usize; 2],
    pub height: usize,
    width: usize,
}

impl Grid {
    /// The cut of `batches` outputs of this shape that `threads` finish soonest.
    pub fn new(
        shape @ [rows, columns]: [usize; 2],
        batches: usize,
        threads: usize,
        limits: Limits,
    ) -> Self {
        // Half a panel still keeps the multipliers busy if it is two vectors, as it is from 64.
        let is_scarce = columns.div_ceil(limits.width) * batches < threads;
        let grain = if is_scarce && limits.width >= 64 { limits.width / 2 } else { limits.width };
        let side =
            |len: usize, parts: usize, grain: usize| len.div_ceil(parts).next_multiple_of(grain);
        let (fewest_down, fewest_across) =
            (rows.div_ceil(limits.largest[0]), columns.div_ceil(limits.largest[1]));
        let cut = |down: usize, across| Self {
            shape,
            height: side(rows, down.max(fewest_down), TILE_ROWS),
            width: side(columns, across, grain),
        };
        let mut best = cut(1, fewest_across);
        if threads == 1 {
            return best;
        }
        // Half a job is allowed for the threads' uneven speeds.
        let time = |grid: &Self| {
            let (height, width) = (grid.height.min(rows), grid.width.min(columns));
            let rounds = (grid.count() * batches).div_ceil(threads);
            (2 * rounds + 1) * (height + limits.column_cost) * (width + ROW_COST)
        };
        let (most, mut least) = ((JOBS_PER_THREAD * threads).div_ceil(batches), time(&best));
        let (mut across, most_across) = (fewest_across, columns.div_ceil(grain).min(most));
        loop {
            for jobs in [most / 4, most / 2, most] {
                let grid = cut(jobs / across, across);
                if time(&grid) < least {
                    (best, least) = (grid, time(&grid));
                }
            }
            if across >= most_across {
                return best;
            }
            across = most_across.min(across + across.div_ceil(4));
        }
    }

    pub fn across(&self) -> usize {
        self.shape[1].div_ceil(self.width)
    }

    pub fn count(&self) -> usize {
        self.shape[0].div_ceil(self.height) * self.across()
    }

    /// The columns of the jobs that are this far across.
    pub fn columns(&self, number: usize) -> Range<usize> {
        number * self.width..self.shape[1].min((number + 1) * self.width)
    }

    /// The rows and the columns of a job.
    pub fn job(&self, number: usize) -> [Range<usize>; 2] {
        let first = number / self.across() * self.height;
        [first..self.shape[0].min(first + self.height), self.columns(number % self.across())]
    }
}

/// Cuts several axes into boxes, in each of which the elements follow each other in row-major order.
pub struct Boxes<const RANK: usize> {
    shape: [usize; RANK],
    /// The axis that is cut. A box has one element of each axis before it, and all of those after.
    axis: usize,
    len: usize,
}

impl<const RANK: usize> Boxes<RANK> {
    /// Boxes of about `most` elements or fewer.
    pub fn new(shape: [usize; RANK], most: usize) -> Self {
        let (mut axis, mut inner) = (RANK - 1, 1);
        while axis > 0 && inner * shape[axis] <= most {
            (inner, axis) = (inner * shape[axis], axis - 1);
        }
        let len = shape[axis].div_ceil(shape[axis].div_ceil(most / inner));
        Self { shape, axis, len: if inner == 1 { len.next_multiple_of(TILE_ROWS) } else { len } }
    }

    pub fn count(&self) -> usize {
        self.shape[..self.axis].iter().product::<usize>() * self.shape[self.axis].div_ceil(self.len)
    }

    pub fn get(&self, mut number: usize) -> [Range<usize>; RANK] {
        let mut ranges = self.shape.map(|len| 0..len);
        for axis in (0..=self.axis).rev() {
            let len = if axis == self.axis { self.len } else { 1 };
            let parts = self.shape[axis].div_ceil(len);
            let first = number % parts * len;
            (ranges[axis], number) = (first..self.shape[axis].min(first + len), number / parts);
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { largest: [240, 1024], width: 64, column_cost: 8 };

    #[test]
    fn jobs_cover_the_output_once() {
        let sides = [1, 5, 64, 65, 300, 1100];
        for (m, n) in sides.into_iter().flat_map(|m| sides.map(|n| (m, n))) {
            for threads in [1, 2, 7, 64] {
                let (grid, mut seen) = (Grid::new([m, n], 1, threads, LIMITS), vec![0u8; m * n]);
                for [rows, columns] in (0..grid.count()).map(|job| grid.job(job)) {
                    rows.for_each(|row| {
                        seen[row * n..][columns.clone()].iter_mut().for_each(|it| *it += 1)
                    });
                }
                assert!(seen.iter().all(|&count| count == 1), "{grid:?}");
            }
        }
    }

    #[test]
    fn a_small_output_still_has_work_for_most_threads() {
        for shape in [[1, 4096], [16, 384], [49, 512], [3136, 64]] {
            assert!(Grid::new(shape, 1, 16, LIMITS).count() >= 12, "{shape:?}");
        }
    }

    #[test]
    fn boxes_follow_each_other() {
        for most in [1, 6, 7, 30, 35, 104, 1000] {
            let (boxes, mut next) = (Boxes::new([3, 5, 7], most), 0);
            for [a, b, c] in (0..boxes.count()).map(|at| boxes.get(at)) {
                assert_eq!((a.start * 5 + b.start) * 7 + c.start, next);
                next += a.len() * b.len() * c.len();
            }
            assert_eq!(next, 105);
        }
    }
}
