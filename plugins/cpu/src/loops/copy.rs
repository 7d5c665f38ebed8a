//! Moves two-dimensional patches of elements between layouts.

use crate::memory::Address;

/// The side of the squares in which a patch is transposed.
const SQUARE: usize = 4;

/// Rows and columns of elements. Steps count bytes.
#[derive(Clone, Copy, PartialEq)]
pub struct Patch {
    pub start: Address,
    pub row_step: isize,
    pub column_step: isize,
}

impl Patch {
    #[inline]
    pub fn packed(start: Address, size: usize, columns: usize) -> Self {
        Self { start, row_step: (size * columns) as isize, column_step: size as isize }
    }

    #[inline]
    pub fn is_packed(&self, size: usize, [rows, columns]: [usize; 2]) -> bool {
        (columns == 1 || self.column_step == size as isize)
            && (rows == 1 || self.row_step == (size * columns) as isize)
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> Address {
        self.start.offset(row as isize * self.row_step + column as isize * self.column_step)
    }

    #[inline(always)]
    pub fn corner(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { start: self.start, row_step: self.column_step, column_step: self.row_step }
    }
}

/// # Safety
///
/// Both patches hold `shape` elements of `size` bytes, and they don't overlap.
pub unsafe fn copy(size: usize, from: Patch, to: Patch, shape: [usize; 2]) {
    // SAFETY: the caller's promise.
    unsafe {
        match size {
            1 => copy_as::<u8>(from, to, shape),
            2 => copy_as::<u16>(from, to, shape),
            4 => copy_as::<u32>(from, to, shape),
            _ => copy_as::<u64>(from, to, shape),
        }
    }
}

/// # Safety
///
/// As for [`copy`].
unsafe fn copy_as<T: Copy>(from: Patch, to: Patch, [rows, columns]: [usize; 2]) {
    let size = size_of::<T>() as isize;
    let to_rows = to.column_step == size && columns >= SQUARE;
    // SAFETY: each arm stays within the rows and columns that the caller promises.
    unsafe {
        if to_rows && from.column_step == size {
            for row in 0..rows {
                to.at(row, 0)
                    .slice_mut::<T>(columns)
                    .copy_from_slice(from.at(row, 0).slice(columns));
            }
        } else if to_rows && from.column_step == 0 {
            for row in 0..rows {
                to.at(row, 0).slice_mut::<T>(columns).fill(*from.at(row, 0).ptr());
            }
        } else if to_rows && from.row_step == size {
            transpose::<T>(from, to, [rows, columns]);
        } else {
            copy_each::<T>(from, to, [rows, columns]);
        }
    }
}

/// # Safety
///
/// As for [`copy`].
unsafe fn copy_each<T: Copy>(mut from: Patch, mut to: Patch, [mut rows, mut columns]: [usize; 2]) {
    if columns < SQUARE && columns < rows {
        (from, to, rows, columns) = (from.transposed(), to.transposed(), columns, rows);
    }
    for row in 0..rows {
        for column in 0..columns {
            // SAFETY: the element is in both patches.
            unsafe { *to.at(row, column).ptr::<T>() = *from.at(row, column).ptr() };
        }
    }
}

/// Finishes each cache line of the source before the next: its columns may all share a cache set.
///
/// # Safety
///
/// As for [`copy`], and the columns of `from` and the rows of `to` are contiguous.
unsafe fn transpose<T: Copy>(from: Patch, to: Patch, [rows, columns]: [usize; 2]) {
    let (whole_rows, whole_columns) = (rows / SQUARE * SQUARE, columns / SQUARE * SQUARE);
    // SAFETY: the squares and the two margins tile the patches.
    unsafe {
        for column in (0..whole_columns).step_by(SQUARE) {
            for row in (0..whole_rows).step_by(SQUARE) {
                let read = |at| *from.at(row, column + at).ptr::<[T; SQUARE]>();
                let (a, b, c, d) = (read(0), read(1), read(2), read(3));
                for at in 0..SQUARE {
                    *to.at(row + at, column).ptr() = [a[at], b[at], c[at], d[at]];
                }
            }
        }
        let margin = |row, column, shape| {
            copy_each::<T>(from.corner(row, column), to.corner(row, column), shape);
        };
        margin(whole_rows, 0, [rows - whole_rows, columns]);
        margin(0, whole_columns, [whole_rows, columns - whole_columns]);
    }
}

/// Fills packed rows with `first + row * steps[0] + column * steps[1]`, wrapped to 4 or 8 bytes.
///
/// # Safety
///
/// `to` starts `shape` elements of `size` bytes.
pub unsafe fn count_up(
    size: usize,
    first: isize,
    steps: [isize; 2],
    to: Address,
    shape: [usize; 2],
) {
    let [rows, columns] = shape;
    for row in 0..rows {
        let (first, to) = (first + row as isize * steps[0], to.add(row * columns * size));
        let values = (0..columns as i64).map(|column| first as i64 + column * steps[1] as i64);
        // SAFETY: the row is one of those promised.
        unsafe {
            match size {
                4 => to.slice_mut(columns).iter_mut().zip(values).for_each(|(a, b)| *a = b as i32),
                _ => to.slice_mut(columns).iter_mut().zip(values).for_each(|(a, b)| *a = b),
            }
        }
    }
}
