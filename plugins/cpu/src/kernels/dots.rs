//! A few rows times a matrix whose columns are contiguous, as a checkpoint's weights are. The matrix
//! is read once, where it lies.
#![allow(clippy::needless_range_loop)]

use registry_core::DType;

use super::Strip;
use crate::loops::Number;
use crate::simd::{Stored, Vector, prefetch_near};

pub const MOST_DOT_ROWS: usize = 4;
/// The columns that are read side by side. They are far apart, so that each is part of a long stream.
const COLUMNS: usize = 4;
/// About how many bytes are asked for before they are needed.
const AHEAD: usize = 2048;

/// # Safety
///
/// As for [`FloatKernels::dots`](super::FloatKernels::dots), and the processor has `V`.
pub unsafe fn run<V: Vector>(strip: &Strip<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        with_constant!(R = strip.rows.len(), of [1 2 3 4] up to MOST_DOT_ROWS => {
            with_stored!(V, strip.b_dtype, S => V::enabled(#[inline(always)] || dots::<V, S, R>(strip)))
        })
    }
}

/// # Safety
///
/// As for [`run`].
#[inline(always)]
unsafe fn dots<V: Vector, S: Stored, const R: usize>(strip: &Strip<'_>) {
    let (len, size, own) = (strip.run_len, S::size::<V>(), size_of::<V::Element>());
    let (mut a, mut b) = ([strip.b.start; R], [strip.b.start; COLUMNS]);
    for r in 0..R {
        a[r] = strip.rows[r].offset(strip.runs[0] + strip.offset);
    }
    let ahead = match strip.b.column_step {
        step if step == (len * size) as isize => AHEAD as isize,
        step => step * AHEAD.div_ceil(len * size) as isize,
    };
    let (whole, share) = (len / V::LANES * V::LANES, strip.columns.div_ceil(COLUMNS));
    for first in 0..share {
        // Past the end, the last column is read again.
        for c in 0..COLUMNS {
            b[c] = strip.b.corner(0, (first + c * share).min(strip.columns - 1)).start;
        }
        // SAFETY: each load is within the run, and each store within the strip.
        unsafe {
            let (mut sums, mut left) = ([[V::of(0.0); COLUMNS]; R], [V::of(0.0); R]);
            let mut at = 0;
            while at < whole {
                for r in 0..R {
                    left[r] = V::load(a[r].add(at * own));
                }
                for c in 0..COLUMNS {
                    prefetch_near(b[c].add(at * size).offset(ahead));
                    let right = S::load(b[c].add(at * size));
                    for r in 0..R {
                        sums[r][c] = left[r].mul_add(right, sums[r][c]);
                    }
                }
                at += V::LANES;
            }
            if at < len {
                for r in 0..R {
                    left[r] = V::load_first(a[r].add(at * own), len - at);
                }
                for c in 0..COLUMNS {
                    let right = S::load_first(b[c].add(at * size), len - at);
                    for r in 0..R {
                        sums[r][c] = left[r].mul_add(right, sums[r][c]);
                    }
                }
            }
            for r in 0..R {
                for c in 0..COLUMNS {
                    if first + c * share < strip.columns {
                        let out =
                            strip.sums.out.corner(r, first + c * share).start.ptr::<V::Element>();
                        let sum = sums[r][c].sum();
                        *out = if strip.accumulate { sum.plus(*out) } else { sum };
                    }
                }
            }
        }
    }
}
