//! The product of two matrices, a tile of the output to each workgroup.

use minijinja::context;
use registry_core::{DType, DeviceError};

use super::{A, B, OUT, PLAIN_STEPS, Product, Split};
use crate::Target;
use crate::codegen::ELEMENT_WORK;
use crate::kernels::compute_units;
use crate::kernels::floats::packs;
use crate::kernels::kernel::Kernel;
use crate::recorder::Recorder;

/// A warp is 32 invocations, 4 down and 8 across. Each invocation sums a block of the output.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Tile {
    /// Warps down and across the tile.
    warps: [u64; 2],
    /// Vectors down and across an invocation's block.
    vectors: [u64; 2],
    /// The steps of `k` in workgroup memory at once.
    depth: u64,
    /// Its share of the peak rate on a full device. Only the ratios matter.
    efficiency: f64,
}

/// 128 x 128, 64 x 128, 128 x 64, 64 x 64 and 32 x 32. The last must fit every target.
const TILES: [Tile; 5] = [
    Tile { warps: [2, 2], vectors: [4, 2], depth: 8, efficiency: 0.78 },
    Tile { warps: [2, 2], vectors: [2, 2], depth: 8, efficiency: 0.73 },
    Tile { warps: [4, 1], vectors: [2, 2], depth: 8, efficiency: 0.70 },
    Tile { warps: [2, 2], vectors: [2, 1], depth: 8, efficiency: 0.55 },
    Tile { warps: [2, 1], vectors: [1, 1], depth: 16, efficiency: 0.35 },
];

/// The most sums for an invocation where the subgroup size varies. Such a device trades registers
/// for width, and a larger block would spill.
const MODEST_SUMS: u64 = 64;

/// Compensated summation doubles an invocation's sums, so the largest tile has no room for it. Every
/// product with a longer `k` than this uses it all the same, in a smaller tile.
const MOST_PLAIN_K: u64 = 8192;
/// Tiles with at most `FEW_SUMS` have registers to spare, and compensate from a shorter `k`.
const FEW_SUMS: u64 = 32;
const MOST_PLAIN_K_OF_FEW: u64 = 1024;

/// From this many steps of `k`, the largest tile is faster if it moves its elements one by one. A
/// whole vector must lie in adjacent registers, which leaves a compiler less choice of their banks.
const LEAST_UNPACKED_STEPS: u64 = 2048;

/// What filling the pipeline and writing the tile cost, in steps of `k`.
const OVERHEAD_STEPS: u64 = 24;
/// What finding an element of a convolution's window costs, in multiply-adds.
const WINDOW_FMAS: u64 = 16;
const LEAST_PART_LENGTH: u64 = 64;
const MOST_PARTS: u64 = 1024;

impl Tile {
    /// Rows and columns.
    fn sides(&self) -> [u64; 2] {
        [16 * self.warps[0] * self.vectors[0], 32 * self.warps[1] * self.vectors[1]]
    }

    fn threads(&self) -> u64 {
        32 * self.warps[0] * self.warps[1]
    }

    /// How many sums an invocation holds.
    fn sums(&self) -> u64 {
        16 * self.vectors[0] * self.vectors[1]
    }

    fn compensates(&self, k: u64) -> bool {
        k > if self.sums() <= FEW_SUMS { MOST_PLAIN_K_OF_FEW } else { MOST_PLAIN_K }
    }

    fn fits(&self, target: &Target) -> bool {
        let [rows, columns] = self.sides();
        let bytes = 2 * self.depth * (rows + columns + 8) * 4;
        let fixed_width = target.subgroup_sizes.is_some_and(|(least, most)| least == most);
        (fixed_width || self.sums() <= MODEST_SUMS)
            && bytes <= target.workgroup_bytes.into()
            && self.threads() <= target.max_invocations.into()
    }

    /// Tiles down and across the output.
    fn counts(&self, product: &Product) -> [u64; 2] {
        [0, 1].map(|side| product.sizes()[side].div_ceil(self.sides()[side]))
    }

    /// The cost model: the cycles that the busiest compute unit would take.
    fn cycles(&self, product: &Product, split: Split, target: &Target) -> f64 {
        let (units, costs) = (compute_units(target), target.costs);
        let ([down, across], [rows, columns]) = (self.counts(product), self.sides());
        let per_unit = (product.batches() * down * across * split.parts).div_ceil(units) as f64;
        let busy =
            (per_unit * self.threads() as f64 / f64::from(costs.busy_invocations)).min(1.0).sqrt();
        let pixels = product.windows.as_ref().map_or(0, |windows| self.sides()[windows.side]);
        let step = rows * columns + WINDOW_FMAS * pixels;
        let fmas = per_unit * (step * (split.length + OVERHEAD_STEPS)) as f64;
        fmas / (f64::from(costs.fmas_per_cycle) * self.efficiency * busy)
            + split.adding_cycles(product, target)
    }
}

fn choose(product: &Product, target: &Target) -> Option<(Tile, Split)> {
    let k = product.sizes()[2];
    let most = product.most_parts(target).min(k / LEAST_PART_LENGTH).clamp(1, MOST_PARTS);
    let counts = (1..=most).filter(|&parts| parts <= 8 || parts.is_power_of_two());
    let tiles = TILES.into_iter().filter(|tile| tile.fits(target));
    // Compensation and a convolution's windows each need registers that the largest tile lacks.
    let is_plain = |tile: &Tile| !tile.compensates(k) && product.windows.is_none();
    let tiles = tiles.filter(|tile| is_plain(tile) || tile.sums() <= MODEST_SUMS);
    let choices = tiles
        .flat_map(|tile| counts.clone().map(move |parts| (tile, Split::new(k, parts, tile.depth))));
    let cycles = |&(tile, split): &(Tile, Split)| tile.cycles(product, split, target);
    choices.min_by(|one, other| cycles(one).total_cmp(&cycles(other)))
}

pub(super) fn plan(recorder: &mut Recorder<'_>, product: Product) -> Result<(), DeviceError> {
    let (tile, split) = choose(&product, recorder.target).ok_or_else(|| {
        DeviceError::Unsupported("the device has too little workgroup memory for `matmul`".into())
    })?;
    product
        .in_parts(recorder, split.parts, |recorder, product| launch(recorder, product, tile, split))
}

fn launch(
    recorder: &mut Recorder<'_>,
    product: &Product,
    tile: Tile,
    split: Split,
) -> Result<(), DeviceError> {
    let [m_axis, n_axis, k_axis] = product.axes();
    let mut kernel = Kernel::new("matmul_tiled", tile.threads(), recorder.target);
    kernel.constant("DEPTH", tile.depth);
    kernel.constant("WARPS_ACROSS", tile.warps[1]);

    let unpacked = tile == TILES[0]
        && split.length >= LEAST_UNPACKED_STEPS
        && product.space.views[A].dtype == DType::F32;
    let packs = |view, axis| !unpacked && packs(&product.space, view, axis);
    // The output's vectors are those of `b`, whose elements may be neighbours unless that would
    // scatter the loads.
    let b_allows = product.runs_along_k(B, n_axis) || packs(B, n_axis);
    let out_packed = b_allows && packs(OUT, n_axis);
    for (view, axis, name, prefix) in [(A, m_axis, "a", "A"), (B, n_axis, "b", "B")] {
        let packed = packs(view, axis);
        let windows = product.windows_of(view);
        if let Some(windows) = windows {
            windows.floats().input(&mut kernel, name);
            windows.declare(&mut kernel, 1, tile.depth);
        } else {
            let floats = product.floats(view, axis, packed);
            floats.input(&mut kernel, name);
            floats.stride(&mut kernel, &format!("{name}_k"), k_axis);
        }
        let width = tile.sides()[view] / 4;
        kernel.flag(format_args!("{prefix}_ALONG_K"), product.runs_along_k(view, axis));
        kernel.flag(format_args!("{prefix}_ADJACENT"), packed || (view == B && out_packed));
        kernel.constant(format_args!("{prefix}_WIDTH"), width);
        kernel.constant(format_args!("{prefix}_VECTORS"), tile.vectors[view]);
        let loads = width * tile.depth / tile.threads();
        kernel.constant(format_args!("{prefix}_LOADS"), loads);
        kernel.include_with(
            "matmul/panel.wgsl",
            context!(
                side => name, SIDE => prefix, LOADS => loads, VECTORS => tile.vectors[view],
                windows => windows.is_some(),
            ),
        );
    }
    product.declare(&mut kernel, split, n_axis, out_packed);
    let [down, across] = tile.counts(product);
    kernel.params([("tiles_down", down), ("tiles_across", across)]);
    kernel.compensate(tile.compensates(product.sizes()[2]) && split.length > PLAIN_STEPS);
    kernel.constant("PLAIN_TRIPS", PLAIN_STEPS / tile.depth);
    kernel.include("matmul/tiled.wgsl");
    let [rows, columns] = tile.sides();
    let work = rows * columns * (split.length + ELEMENT_WORK);
    kernel.launch(recorder, product.batches() * split.parts * down * across, work)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_invocation_loads_an_equal_share_of_each_panel() {
        for tile in TILES {
            for width in tile.sides().map(|side| side / 4) {
                assert_eq!(width * tile.depth % tile.threads(), 0, "{tile:?}");
                assert_eq!(tile.threads() % width + tile.threads() % tile.depth, 0, "{tile:?}");
            }
        }
        assert!(TILES[TILES.len() - 1].fits(&Target::BASELINE));
    }
}
