//! The ways in which a product is shared out among matrix units, and what each costs.

use registry_core::DType;

use crate::Target;
use crate::kernels::units::{CHUNK, Instructions, PANEL, Sums, Tile, Units, per_chunk, room};

/// The most stages that are worth their memory, and the fewest that keep loads in flight.
const MOST_STAGES: u64 = 8;
const LEAST_STAGES: u64 = 3;
/// The workgroup memory that is kept for barriers.
const BARRIER_BYTES: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tiling {
    pub instructions: Instructions,
    /// Whether the TMA feeds workgroups that stay from tile to tile. Otherwise every warp copies.
    pub persistent: bool,
    /// Rows and columns of the output, for fragments of 16.
    pub sides: [u64; 2],
    /// The chunks of `k` in a stage of the pipeline.
    pub depth: u64,
    /// Warps down the tile, across it, and along `k`.
    pub warps: [u64; 3],
    /// How many workgroups should share a compute unit.
    pub resident: u64,
    pub costs: Costs,
}

/// Cycles of a compute unit of an H100, fitted to timings of products from real models: for a stage
/// and for the rest of a tile where other workgroups fill the gaps, then the same two for a
/// workgroup that has to wait for its own loads and stores.
pub(super) type Costs = [u32; 4];

const fn persistent(sides: [u64; 2], resident: u64, costs: Costs) -> Tiling {
    Tiling { persistent: true, ..warpgroup(sides, resident, costs) }
}

const fn warpgroup(sides: [u64; 2], resident: u64, costs: Costs) -> Tiling {
    let tiling = warp(sides, PANEL, [sides[0] / 16, 1, 1], resident, costs);
    Tiling { instructions: Instructions::Warpgroup, ..tiling }
}

const fn warp(sides: [u64; 2], depth: u64, warps: [u64; 3], resident: u64, costs: Costs) -> Tiling {
    let instructions = Instructions::Warp;
    Tiling { instructions, persistent: false, sides, depth, warps, resident, costs }
}

const fn cooperative(
    sides: [u64; 2],
    depth: u64,
    warps: [u64; 3],
    resident: u64,
    costs: Costs,
) -> Tiling {
    Tiling { instructions: Instructions::Cooperative, ..warp(sides, depth, warps, resident, costs) }
}

pub(super) const TILINGS: &[Tiling] = &[
    persistent([128, 256], 1, [1100, 3400, 1040, 8800]),
    persistent([128, 192], 1, [860, 2300, 810, 7000]),
    persistent([128, 160], 1, [740, 1900, 700, 6100]),
    persistent([128, 128], 1, [630, 1500, 600, 5200]),
    persistent([64, 128], 2, [440, 2000, 470, 5000]),
    persistent([64, 64], 2, [370, 500, 310, 4700]),
    persistent([64, 32], 2, [325, 500, 235, 4600]),
    warpgroup([128, 256], 1, [1230, 5700, 1230, 5700]),
    warpgroup([128, 128], 2, [840, 2500, 1120, 4300]),
    warpgroup([64, 128], 2, [490, 1900, 750, 2900]),
    warpgroup([64, 64], 3, [370, 1000, 400, 3800]),
    warp([128, 256], 4, [2, 4, 1], 1, [1130, 8700, 1130, 8700]),
    warp([128, 128], 4, [2, 2, 1], 2, [780, 3800, 780, 5000]),
    warp([128, 64], 8, [4, 1, 1], 2, [1080, 2800, 870, 4900]),
    warp([64, 64], 8, [2, 2, 1], 3, [640, 2000, 680, 4200]),
    warp([32, 32], 16, [1, 1, 4], 2, [390, 2900, 310, 5900]),
    warp([16, 64], 16, [1, 2, 2], 2, [570, 3300, 470, 5500]),
    warp([16, 32], 16, [1, 1, 4], 3, [390, 2000, 290, 5800]),
    warp([16, 16], 32, [1, 1, 4], 2, [600, 2200, 315, 6000]),
    cooperative([128, 128], 4, [2, 4, 1], 2, [1180, 9000, 1400, 11000]),
    cooperative([128, 64], 4, [4, 2, 1], 3, [940, 5000, 1100, 8000]),
    cooperative([64, 64], 8, [2, 4, 1], 4, [900, 4000, 1300, 6000]),
    cooperative([32, 32], 16, [1, 1, 4], 4, [850, 3000, 1300, 6500]),
    cooperative([16, 32], 16, [1, 1, 4], 4, [600, 2500, 1100, 6500]),
    cooperative([16, 16], 32, [1, 1, 4], 4, [900, 2500, 1300, 6500]),
];

/// Whether the target has a tiling for `dtype`.
pub(super) fn any_for(dtype: DType, target: &Target) -> bool {
    TILINGS.iter().any(|tiling| tiling.on(target, dtype, [true; 2]).is_some())
}

/// A tiling, laid out for a target and a pair of operands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub tiling: Tiling,
    pub units: Units,
    pub sides: [u64; 2],
    pub tiles: [Tile; 2],
    pub sums: Sums,
    pub stages: u64,
    pub resident: u64,
}

impl Tiling {
    /// `None` if the target lacks the instructions or the memory. `k_major` is for `a` and `b`.
    pub fn on(&self, target: &Target, dtype: DType, k_major: [bool; 2]) -> Option<Layout> {
        let units = Units::of(target, self.instructions, dtype)?;
        let (sides, per_chunk) = (self.sides.map(|side| side * units.side / 16), per_chunk(dtype));
        let tiles = [0, 1].map(|side| match k_major[side] {
            true => Tile { lines: sides[side], chunks: self.depth, k_major: true },
            false => Tile {
                lines: self.depth * per_chunk,
                chunks: sides[side] / per_chunk,
                k_major: false,
            },
        });
        let is_swizzled = self.instructions == Instructions::Warpgroup;
        if is_swizzled && tiles.iter().any(|it| it.chunks % PANEL != 0) {
            return None;
        }
        let (columns, warps) = (sides[1] / self.warps[1], self.warps.iter().product());
        let is_cooperative = self.instructions == Instructions::Cooperative;
        let strip =
            if is_cooperative && warps > 4 { units.side } else { columns.min(2 * units.side) };
        let sums = Sums {
            warps,
            deep: self.warps[2],
            down: sides[0] / self.warps[0] / units.side,
            row_gap: if is_swizzled { 64 } else { units.side },
            columns,
            strip,
            pitch: strip / 4,
            // Only `wgmma` with few warps to a compute unit has registers to spare.
            ahead: if is_swizzled && warps * self.resident <= 8 && dtype != DType::F32 {
                4
            } else {
                1
            },
        };
        let stage = CHUNK * (units.size(tiles[0]) + units.size(tiles[1]));
        let kept =
            CHUNK * units.strips_size(sums) + if self.persistent { BARRIER_BYTES } else { 0 };
        // Without asynchronous copies, one stage is filled while the other is read.
        let (least, most) = if is_cooperative { (2, 2) } else { (LEAST_STAGES, MOST_STAGES) };
        (1..=self.resident).rev().find_map(|resident| {
            let stages = (room(target, resident).checked_sub(kept)? / stage).min(most);
            (stages >= least).then_some(Layout {
                tiling: *self,
                units,
                sides,
                tiles,
                sums,
                stages,
                resident,
            })
        })
    }
}

impl Layout {
    /// The steps of `k` in a stage.
    pub fn depth(&self) -> u64 {
        self.tiling.depth * per_chunk(self.units.dtype)
    }

    /// The chunks in a stage.
    pub fn stage(&self) -> u64 {
        self.tiles.iter().map(|&tile| self.units.size(tile)).sum()
    }
}
