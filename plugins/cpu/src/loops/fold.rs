//! Combines the rows or the columns of a packed tile, in an order that depends on its shape alone.

use pulp::Arch;
use registry_core::{DType, Reducer};

use super::{Number, vectorised};
use crate::memory::Address;
use crate::simd::prefetch;

/// Enough independent totals to hide the latency of an add in the widest registers.
const MANY_LANES: usize = 64;
const FEW_LANES: usize = 8;

/// Folds a tile of some shape into totals, which the flag says hold nothing yet.
type Folder = unsafe fn(Arch, Address, Address, [usize; 2], bool);

/// One reducer on one dtype.
///
/// Each function takes the address of the totals, and that of a separate packed tile.
#[derive(Clone, Copy)]
pub struct Fold {
    /// Gives a total for each row.
    pub rows: Folder,
    /// Gives a total for each column.
    pub columns: Folder,
}

impl Fold {
    pub fn new(reducer: Reducer, dtype: DType) -> Option<Self> {
        let signless = matches!(reducer, Reducer::Sum | Reducer::Product);
        Some(match dtype {
            DType::F32 => Self::of::<f32>(reducer),
            DType::F64 => Self::of::<f64>(reducer),
            DType::I32 => Self::of::<i32>(reducer),
            DType::I64 => Self::of::<i64>(reducer),
            DType::U32 if signless => Self::of::<i32>(reducer),
            DType::U32 if reducer == Reducer::Max => Self::with::<u32, MAX>(),
            DType::U32 => Self::with::<u32, MIN>(),
            _ => return None,
        })
    }

    fn of<T: Number>(reducer: Reducer) -> Self {
        match reducer {
            Reducer::Sum => Self::with::<T, SUM>(),
            Reducer::Product => Self::with::<T, PRODUCT>(),
            Reducer::Max => Self::with::<T, MAX>(),
            Reducer::Min => Self::with::<T, MIN>(),
        }
    }

    fn with<T: Number, const REDUCER: u8>() -> Self {
        Self { rows: rows::<T, REDUCER>, columns: columns::<T, REDUCER> }
    }
}

const SUM: u8 = 0;
const PRODUCT: u8 = 1;
const MAX: u8 = 2;
const MIN: u8 = 3;

#[inline(always)]
fn combine<T: Number, const REDUCER: u8>(a: T, b: T) -> T {
    match REDUCER {
        SUM => a.plus(b),
        PRODUCT => a.times(b),
        MAX => a.greater(b),
        _ => a.lesser(b),
    }
}

/// Asks for the memory a little way past `values`. A processor's own prefetching stops at the end of
/// each page, which leaves one thread well short of the bandwidth that it could have.
#[inline(always)]
fn prefetch_beyond<T>(values: &[T]) {
    const AHEAD: usize = 4096;
    for line in 0..size_of_val(values) / 64 {
        prefetch(Address::of(values.as_ptr()).add(AHEAD + 64 * line));
    }
}

#[inline(always)]
fn fold_into<T: Copy>(totals: &mut [T], values: &[T], combine: impl Fn(T, T) -> T) {
    for at in 0..totals.len().min(values.len()) {
        totals[at] = combine(totals[at], values[at]);
    }
}

#[inline(always)]
fn fold_chunks<T: Copy, const LANES: usize>(
    mut lanes: [T; LANES],
    chunks: &[[T; LANES]],
    combine: impl Fn(T, T) -> T + Copy,
) -> [T; LANES] {
    for chunk in chunks {
        prefetch_beyond(chunk);
        fold_into(&mut lanes, chunk, combine);
    }
    lanes
}

/// Combines values, of which there is at least one.
#[inline(always)]
pub fn fold_slice<T: Copy>(values: &[T], combine: impl Fn(T, T) -> T + Copy) -> T {
    let (wide, rest) = values.as_chunks::<MANY_LANES>();
    let (narrow, rest) = rest.as_chunks::<FEW_LANES>();
    let lanes = match (wide, narrow) {
        ([first, wide @ ..], _) => {
            prefetch_beyond(first);
            let lanes = fold_chunks(*first, wide, combine);
            let groups = lanes.as_chunks().0;
            fold_chunks(fold_chunks(groups[0], &groups[1..], combine), narrow, combine)
        }
        ([], [first, narrow @ ..]) => fold_chunks(*first, narrow, combine),
        ([], []) => return rest[1..].iter().copied().fold(rest[0], combine),
    };
    let half = |at: usize| combine(lanes[at], lanes[at + 4]);
    let total = combine(combine(half(0), half(2)), combine(half(1), half(3)));
    rest.iter().copied().fold(total, combine)
}

/// # Safety
///
/// `tile` starts `rows * columns` values, and `totals` starts `rows` others.
unsafe fn rows<T: Number, const REDUCER: u8>(
    arch: Arch,
    totals: Address,
    tile: Address,
    [rows, columns]: [usize; 2],
    fresh: bool,
) {
    // SAFETY: the caller's promise.
    let (totals, tile) = unsafe { (totals.slice_mut::<T>(rows), tile.slice(rows * columns)) };
    vectorised(
        arch,
        #[inline(always)]
        || {
            for (total, row) in totals.iter_mut().zip(tile.chunks_exact(columns)) {
                let value = fold_slice(row, combine::<T, REDUCER>);
                *total = if fresh { value } else { combine::<T, REDUCER>(*total, value) };
            }
        },
    );
}

/// # Safety
///
/// `tile` starts `rows * columns` values, and `totals` starts `columns` others.
unsafe fn columns<T: Number, const REDUCER: u8>(
    arch: Arch,
    totals: Address,
    tile: Address,
    [rows, columns]: [usize; 2],
    fresh: bool,
) {
    // SAFETY: the caller's promise.
    let (totals, mut tile) =
        unsafe { (totals.slice_mut::<T>(columns), tile.slice(rows * columns)) };
    if fresh {
        totals.copy_from_slice(&tile[..columns]);
        tile = &tile[columns..];
    }
    vectorised(
        arch,
        #[inline(always)]
        || {
            for row in tile.chunks_exact(columns) {
                fold_into(totals, row, combine::<T, REDUCER>);
            }
        },
    );
}
