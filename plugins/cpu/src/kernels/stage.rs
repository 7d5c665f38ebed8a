//! Copies a block of an operand to the layout and the type that the other kernels read.
#![allow(clippy::needless_range_loop)]

use crate::loops::Patch;
use crate::simd::{MOST_LANES, Stored, Vector, prefetch};

/// Short rows end before the processor's own prefetching starts, so this many are asked for early.
const ROWS_AHEAD: usize = 8;
/// Nor does it follow as many columns at once as a transpose reads.
const SQUARES_AHEAD: usize = 4;

/// # Safety
///
/// As for [`FloatKernels::stage`](super::FloatKernels::stage), and the processor has `V`.
pub unsafe fn run<V: Vector, S: Stored>(from: Patch, to: Patch, mut shape: [usize; 2]) {
    let size = S::size::<V>();
    if from.is_packed(size, shape) && to.is_packed(size_of::<V::Element>(), shape) {
        shape = [1, shape[0] * shape[1]];
    } else if from.column_step != size as isize && shape[1] > 1 {
        let is_transposed = from.row_step == size as isize && shape[0] > 1;
        // SAFETY: the caller's promise.
        return unsafe {
            match is_transposed {
                true => V::enabled(
                    #[inline(always)]
                    || transpose::<V, S>(from, to, shape),
                ),
                false if from.column_step == 2 * size as isize => V::enabled(
                    #[inline(always)]
                    || every_other::<V, S>(from, to, shape),
                ),
                false => V::enabled(
                    #[inline(always)]
                    || by_elements::<V, S>(from, to, shape),
                ),
            }
        };
    }
    // SAFETY: the caller's promise. The rows of both patches are contiguous.
    unsafe {
        V::enabled(
            #[inline(always)]
            || by_rows::<V, S>(from, to, shape),
        )
    }
}

/// # Safety
///
/// As for [`run`], and each row of `from` is contiguous.
#[inline(always)]
unsafe fn by_rows<V: Vector, S: Stored>(from: Patch, to: Patch, [rows, columns]: [usize; 2]) {
    let (vectors, rest, bytes) =
        (columns / V::LANES, columns % V::LANES, V::LANES * S::size::<V>());
    let ahead = from.row_step * ROWS_AHEAD as isize;
    for row in 0..rows {
        let (mut source, mut target) = (from.corner(row, 0).start, to.corner(row, 0).start);
        // SAFETY: the vectors and the rest make up the row.
        unsafe {
            for _ in 0..vectors {
                prefetch(source.offset(ahead));
                S::load::<V>(source).store(target);
                (source, target) = (source.add(bytes), target.add(V::BYTES));
            }
            if rest > 0 {
                S::load_first::<V>(source, rest).store_first(target, rest);
            }
        }
    }
}

/// # Safety
///
/// As for [`run`], and the rows of `from` are every other element of memory that may be read.
#[inline(always)]
unsafe fn every_other<V: Vector, S: Stored>(from: Patch, to: Patch, [rows, columns]: [usize; 2]) {
    let (bytes, whole) = (V::LANES * S::size::<V>(), (columns - 1) / V::LANES);
    let (rest, ahead) = (columns - whole * V::LANES, from.row_step * ROWS_AHEAD as isize);
    for row in 0..rows {
        let (mut source, mut target) = (from.corner(row, 0).start, to.corner(row, 0).start);
        // SAFETY: nothing is read past the row's last element.
        unsafe {
            for _ in 0..whole {
                prefetch(source.offset(ahead));
                prefetch(source.add(bytes).offset(ahead));
                S::load::<V>(source).evens(S::load(source.add(bytes))).store(target);
                (source, target) = (source.add(2 * bytes), target.add(V::BYTES));
            }
            let low: V = S::load_first(source, (2 * rest - 1).min(V::LANES));
            let high = S::load_first(source.add(bytes), (2 * rest - 1).saturating_sub(V::LANES));
            low.evens(high).store_first(target, rest);
        }
    }
}

/// # Safety
///
/// As for [`run`].
#[inline(always)]
unsafe fn by_elements<V: Vector, S: Stored>(from: Patch, to: Patch, [rows, columns]: [usize; 2]) {
    for row in 0..rows {
        // SAFETY: the row is in both patches.
        unsafe {
            let out = to.corner(row, 0).start.slice_mut::<V::Element>(columns);
            if from.column_step == 0 {
                out.fill(S::read(from.corner(row, 0).start));
                continue;
            }
            for column in 0..columns {
                out[column] = S::read(from.corner(row, column).start);
            }
        }
    }
}

/// # Safety
///
/// As for [`run`], and each column of `from` is contiguous.
#[inline(always)]
unsafe fn transpose<V: Vector, S: Stored>(from: Patch, to: Patch, [rows, columns]: [usize; 2]) {
    for column in (0..columns).step_by(V::LANES) {
        for row in (0..rows).step_by(V::LANES) {
            let (source, target) = (from.corner(row, column), to.corner(row, column));
            for at in 0..V::LANES {
                prefetch(source.corner(SQUARES_AHEAD * V::LANES, at).start);
            }
            let (height, width) = (V::LANES.min(rows - row), V::LANES.min(columns - column));
            // SAFETY: the square's part that lies in the patches is all that is read and written.
            unsafe {
                // With constant sides, the square stays in registers.
                if height == V::LANES && width == V::LANES {
                    square::<V, S>(source, target, V::LANES, V::LANES);
                } else {
                    square::<V, S>(source, target, height, width);
                }
            }
        }
    }
}

/// Transposes by perfect shuffles.
///
/// # Safety
///
/// As for [`transpose`], for patches of at most a vector's length each way.
#[inline(always)]
unsafe fn square<V: Vector, S: Stored>(from: Patch, to: Patch, height: usize, width: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let mut lines = [V::of(0.0); MOST_LANES];
        for at in 0..V::LANES {
            if at < width {
                lines[at] = S::load_first(from.corner(0, at).start, height);
            }
        }
        for _ in 0..V::LANES.ilog2() {
            let old = lines;
            for at in 0..V::LANES / 2 {
                [lines[2 * at], lines[2 * at + 1]] = old[at].zip(old[at + V::LANES / 2]);
            }
        }
        for at in 0..V::LANES {
            if at < height {
                lines[at].store_first(to.corner(at, 0).start, width);
            }
        }
    }
}
