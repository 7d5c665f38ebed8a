//! Picks the tiling that should finish a product soonest.

use super::{Element, Family, Launch, Sizes, Tiling};

/// Each tiling, and its TFLOP/s on a large `bf16` product on an H100. Only ratios within a family
/// matter: a small tile is slower, but leaves fewer multiprocessors idle.
pub const TILINGS: [(Tiling, u64); 8] = [
    (Tiling::wgmma([128, 256], 4, 2), 780),
    (Tiling::wgmma([128, 128], 6, 1), 640),
    (Tiling::wgmma([64, 128], 8, 1), 490),
    (Tiling::wgmma([64, 64], 8, 1), 335),
    (Tiling::mma([128, 256], [64, 64], 3), 475),
    (Tiling::mma([128, 128], [64, 64], 3), 455),
    (Tiling::mma([64, 128], [32, 64], 3), 360),
    (Tiling::mma([64, 64], [32, 32], 4), 275),
];

/// With fewer rows or columns a product is bound by memory, and most of a tile would be padding.
const MIN_EXTENT: u32 = 16;
/// With fewer multiplications in a matrix, filling the pipeline takes longer than they do.
const MIN_WORK: u64 = 1 << 18;
/// Past this `k`, a product that would keep under one multiprocessor in [`SPARSE`] busy is better
/// split along `k`, which these kernels don't do.
const LONG_K: u32 = 2048;
const SPARSE: u32 = 16;

/// What the choice needs to know about a device.
#[derive(Clone, Copy, Debug)]
pub struct Chip {
    pub wgmma: bool,
    pub multiprocessors: u32,
    /// The most shared memory that a block can have.
    pub shared_bytes: u32,
    /// The most blocks in a cluster.
    pub cluster: u32,
}

impl Chip {
    /// `None` for a product that tensor cores would not speed up.
    pub fn choose(&self, element: Element, sizes: Sizes) -> Option<(Tiling, Launch)> {
        let Sizes { m, n, k, .. } = sizes;
        let work = (u64::from(m) * u64::from(n)).saturating_mul(k.into());
        if m.min(n) < MIN_EXTENT || work < MIN_WORK {
            return None;
        }
        let wgmma = self.wgmma && element != Element::Tf32;
        let family = if wgmma { Family::Wgmma } else { Family::Mma };
        let timed = TILINGS.into_iter().filter_map(|(tiling, speed)| {
            let launch = Launch::new(&tiling, sizes, self.multiprocessors)?;
            let waves = u64::from(launch.tiles.div_ceil(self.multiprocessors));
            let time = 1000 * waves * u64::from(tiling.tile[0] * tiling.tile[1]) / speed;
            let fits = tiling.family == family
                && tiling.shared_bytes() <= self.shared_bytes
                && tiling.cluster <= self.cluster;
            fits.then_some((time, tiling, launch))
        });
        let (_, tiling, launch) = timed.min_by_key(|(time, ..)| *time)?;
        (k <= LONG_K || launch.tiles >= self.multiprocessors / SPARSE).then_some((tiling, launch))
    }
}
