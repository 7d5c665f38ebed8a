//! Products of a matrix and a vector.
//!
//! Each element of a result is summed in an order that depends on the vector's length alone, so the
//! matrix can be shared among threads in any way.

use pulp::Arch;

use super::fold::fold_slice;
use super::{Number, vectorised};

/// Enough independent totals to hide the latency of an add.
const MANY_LANES: usize = 32;
const FEW_LANES: usize = 8;
/// A row is summed in blocks of this many values, which bounds what one lane adds in a chain.
const BLOCK: usize = 4096;

/// `out[j]` gets the dot product of `vector` and `row(j)`, which is as long.
pub fn dot_rows<'a, T: Number + Default>(
    arch: Arch,
    vector: &[T],
    row: impl Fn(usize) -> &'a [T],
    out: &mut [T],
) {
    vectorised(
        arch,
        #[inline(always)]
        || {
            for (at, out) in out.iter_mut().enumerate() {
                *out = T::default();
                for (a, b) in row(at).chunks(BLOCK).zip(vector.chunks(BLOCK)) {
                    let (wide, a, b) = dot_chunks::<T, MANY_LANES>(a, b);
                    let (narrow, a, b) = dot_chunks::<T, FEW_LANES>(a, b);
                    let add = |total: T, (&a, &b): (&T, &T)| total.plus(a.times(b));
                    *out = out.plus(a.iter().zip(b).fold(wide.plus(narrow), add));
                }
            }
        },
    );
}

/// The dot product of the whole chunks of `LANES` values, and what is left of each side.
#[inline(always)]
fn dot_chunks<'a, T: Number + Default, const LANES: usize>(
    a: &'a [T],
    b: &'a [T],
) -> (T, &'a [T], &'a [T]) {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [T::default(); LANES];
    for (a, b) in a.iter().zip(b) {
        for at in 0..LANES {
            lanes[at] = lanes[at].plus(a[at].times(b[at]));
        }
    }
    let total = if a.is_empty() { T::default() } else { fold_slice(&lanes, T::plus) };
    (total, a_rest, b_rest)
}

/// `out` gets the sum of `count` scaled rows of its own length. `term(i)` is a factor and a row.
pub fn add_scaled_rows<'a, T: Number + Default>(
    arch: Arch,
    count: usize,
    term: impl Fn(usize) -> (T, &'a [T]),
    out: &mut [T],
) {
    vectorised(
        arch,
        #[inline(always)]
        || {
            out.fill(T::default());
            let len = out.len();
            // Four rows at a time load and store the totals a quarter as often.
            for first in (0..count / 4).map(|group| 4 * group) {
                let ((p, a), (q, b)) = (term(first), term(first + 1));
                let ((r, c), (s, d)) = (term(first + 2), term(first + 3));
                let (a, b, c, d) = (&a[..len], &b[..len], &c[..len], &d[..len]);
                for at in 0..len {
                    let early = p.times(a[at]).plus(q.times(b[at]));
                    let late = r.times(c[at]).plus(s.times(d[at]));
                    out[at] = out[at].plus(early.plus(late));
                }
            }
            for (factor, row) in (count / 4 * 4..count).map(&term) {
                for (out, &value) in out.iter_mut().zip(row) {
                    *out = out.plus(factor.times(value));
                }
            }
        },
    );
}
