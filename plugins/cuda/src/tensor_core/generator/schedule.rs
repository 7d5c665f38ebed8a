//! Which block computes which tile. One block sums a tile's whole `k`, so results repeat exactly.

use super::code::{Code, emit};
use super::{Family, Tiling};

/// The names of [`Launch::words`], as parameters and as registers.
pub const WORDS: [&str; 7] =
    ["m", "n", "k", "inner_batches", "tiles_down", "tiles_across", "tiles"];
/// Tiles are numbered down bands of this many rows, so that those which run together cover a
/// squarish patch, and find most of their operands in the L2 cache.
const BAND_ROWS: u32 = 2048;
/// The most of each extent and of tiles, which leaves room for signed 32-bit arithmetic.
const MAX_COUNT: u32 = 1 << 30;

/// The extents of a batch of products.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// The inner and the outer batch axis.
    pub batches: [u32; 2],
}

/// The part of a launch that depends on the sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub blocks: u32,
    /// The tiles of all blocks together.
    pub tiles: u32,
    pub words: [u32; WORDS.len()],
}

impl Launch {
    /// `None` if the sizes are too large for the kernel's arithmetic.
    pub fn new(tiling: &Tiling, sizes: Sizes, multiprocessors: u32) -> Option<Self> {
        let Sizes { m, n, k, batches: [inner, outer] } = sizes;
        // The kernel counts a cluster's tiles as one.
        let down = m.div_ceil(tiling.tile[0] * tiling.cluster);
        let across = n.div_ceil(tiling.tile[1]);
        let count = [across, inner, outer].into_iter().try_fold(down, u32::checked_mul)?;
        if [m, n, k, count].iter().any(|size| !(1..=MAX_COUNT).contains(size)) {
            return None;
        }
        let clusters = match tiling.family {
            // Blocks stay, so that a tile's first loads overlap the stores of the one before.
            Family::Wgmma => count.min((multiprocessors / tiling.cluster).max(1)),
            Family::Mma => count,
        };
        Some(Self {
            blocks: clusters * tiling.cluster,
            tiles: count * tiling.cluster,
            words: [m, n, k, inner, down, across, count],
        })
    }
}

/// Loads the sizes, and declares what [`locate`] reads and sets.
pub fn declare(code: &mut Code) {
    for name in WORDS {
        emit!(code, ".reg .u32 %{name};\nld.param.u32 %{name}, [{name}];");
    }
    emit!(code, ".reg .u32 %tile, %top, %left, %batch, %inner_batch, %outer_batch;");
}

/// Sets `%top`, `%left` and the batch registers for the tile numbered `%tile`.
pub fn locate(code: &mut Code, tiling: &Tiling) {
    let (rows, columns) = (tiling.tile[0] * tiling.cluster, tiling.tile[1]);
    let band = BAND_ROWS / rows;
    emit!(
        code,
        "mul.lo.u32 %x, %tiles_down, %tiles_across;
         div.u32 %batch, %tile, %x;
         rem.u32 %y, %tile, %x;
         div.u32 %outer_batch, %batch, %inner_batches;
         rem.u32 %inner_batch, %batch, %inner_batches;
         // The band's first tile row, and the tile's number in the band.
         mul.lo.u32 %x, %tiles_across, {band};
         div.u32 %top, %y, %x;
         mul.lo.u32 %top, %top, {band};
         rem.u32 %y, %y, %x;
         // The last band may be shorter.
         sub.u32 %x, %tiles_down, %top;
         min.u32 %x, %x, {band};
         div.u32 %left, %y, %x;
         rem.u32 %y, %y, %x;
         add.u32 %top, %top, %y;
         mul.lo.u32 %top, %top, {rows};
         mul.lo.u32 %left, %left, {columns};"
    );
}
