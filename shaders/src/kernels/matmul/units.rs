//! Products on matrix units: which tiling finishes soonest, and what its two kernels share.

use registry_core::{DType, DeviceError};

use super::tilings::{Layout, TILINGS};
use super::{A, B, OUT, Product, Split, persistent, pipelined, thin};
use crate::Target;
use crate::kernels::compute_units;
use crate::kernels::floats::packs;
use crate::kernels::kernel::Kernel;
use crate::kernels::units::{Instructions, can_repack, is_chunked, per_chunk, repack};
use crate::recorder::Recorder;

/// With fewer multiplications in a matrix, most of a tile would be padding.
const LEAST_WORK: u64 = 1 << 15;
/// The fewest stages in a part of a split product, and the most parts.
const LEAST_PART_STAGES: u64 = 2;
const MOST_PARTS: u64 = 256;
/// Tiles are numbered down bands of this many rows, so that those which run together cover a squarish
/// patch, and find most of their operands in the L2 cache.
const BAND_ROWS: u64 = 2048;

pub(super) struct Choice {
    layout: Layout,
    split: Split,
    /// Whether each operand has to be copied first.
    repacks: [bool; 2],
}

/// Whether an operand will be k-major, and whether it has to be copied to be that.
fn arrangement(product: &Product, view: usize) -> Option<(bool, bool)> {
    if let Some(windows) = product.windows_of(view) {
        let (images, axis) = (&windows.images, windows.images.rank() - 1);
        let is_whole = images.shape[axis].is_multiple_of(per_chunk(images.views[0].dtype));
        let is_ready =
            windows.channels_inner && is_whole && is_chunked(&images.views[0], &images.shape, axis);
        return is_ready.then_some((true, false));
    }
    let (space, axis, k_axis) = (&product.space, product.axes()[view], product.axes()[2]);
    let (operand, dtype) = (&space.views[view], space.views[view].dtype);
    // The units can transpose only halves. What a chunk holds past the output's edge does no harm.
    let may_transpose = dtype != DType::F32;
    Some(
        if is_chunked(operand, &space.shape, k_axis)
            && space.shape[k_axis].is_multiple_of(per_chunk(dtype))
        {
            (true, false)
        } else if may_transpose && is_chunked(operand, &space.shape, axis) {
            (false, false)
        } else {
            (!may_transpose || product.runs_along_k(view, axis), true)
        },
    )
}

/// Tiles down and across the output.
pub(super) fn counts(product: &Product, layout: &Layout) -> [u64; 2] {
    let [m, n, _] = product.sizes();
    [m.div_ceil(layout.sides[0]), n.div_ceil(layout.sides[1])]
}

/// The cost model: the cycles that the busiest compute unit would take.
fn cycles(product: &Product, layout: &Layout, split: Split, target: &Target) -> f64 {
    let (units, [down, across]) = (compute_units(target), counts(product, layout));
    let per_unit = (product.batches() * split.parts * down * across).div_ceil(units);
    let stages = split.length.div_ceil(layout.depth()) as f64;
    let costs = layout.tiling.costs.map(f64::from);
    let [busy, alone] = [0, 2].map(|at| stages * costs[at] + costs[at + 1]);
    let multiplying =
        (per_unit as f64 * busy).max(per_unit.div_ceil(layout.resident) as f64 * alone);
    multiplying + split.adding_cycles(product, target)
}

/// `None` for a product that matrix units can't take, or would not speed up.
pub(super) fn choose(product: &Product, target: &Target) -> Option<Choice> {
    let ([m, n, k], space) = (product.sizes(), &product.space);
    let dtype = space.views[A].dtype;
    if target.matrix_units.is_none() || !product.rounds || (m * n).saturating_mul(k) < LEAST_WORK {
        return None;
    }
    let arranged = [arrangement(product, A)?, arrangement(product, B)?];
    let (k_major, repacks) = (arranged.map(|it| it.0), arranged.map(|it| it.1));
    let run_axis = |view: usize| product.axes()[if k_major[view] { 2 } else { view }];
    if [A, B].into_iter().any(|view| {
        repacks[view] && !can_repack(&space.views[view], &space.shape, run_axis(view), target)
    }) {
        return None;
    }
    // A thin product only reads its matrix, so it would not earn back a copy of that.
    let is_thin = m.min(n) <= thin::MOST_ROWS && product.windows.is_none();
    if is_thin && (m.min(n) == 1 || repacks[usize::from(n > m)]) {
        return None;
    }
    let can_persist = persistent::suits(product, k_major, repacks);
    // Of the two kernels for `wgmma`, the persistent one is the faster.
    let tilings = TILINGS.iter().filter(|tiling| {
        tiling.instructions != Instructions::Warpgroup || tiling.persistent == can_persist
    });
    let layouts = tilings.filter_map(|tiling| tiling.on(target, dtype, k_major));
    let choices = layouts.flat_map(|layout| {
        let most = product
            .most_parts(target)
            .min(k / (LEAST_PART_STAGES * layout.depth()))
            .clamp(1, MOST_PARTS);
        let counts =
            (1..=most).filter(|&parts| parts <= 4 || parts == 6 || parts.is_power_of_two());
        counts.map(move |parts| Choice {
            layout,
            split: Split::new(k, parts, layout.depth()),
            repacks,
        })
    });
    let timed =
        choices.map(|choice| (cycles(product, &choice.layout, choice.split, target), choice));
    timed.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, choice)| choice)
}

pub(super) fn plan(
    recorder: &mut Recorder<'_>,
    mut product: Product,
    choice: Choice,
) -> Result<(), DeviceError> {
    let Choice { layout, split, repacks } = choice;
    let mut copies = Vec::new();
    for view in [A, B].into_iter().filter(|&view| repacks[view]) {
        let axis = product.axes()[if layout.tiles[view].k_major { 2 } else { view }];
        let space = &mut product.space;
        space.views[view] = repack(recorder, &space.views[view], &space.shape, axis)?;
        copies.extend(space.views[view].resource);
    }
    let launch = if layout.tiling.persistent { persistent::launch } else { pipelined::launch };
    product.in_parts(recorder, split.parts, |recorder, product| {
        launch(recorder, product, &layout, split)
    })?;
    copies.into_iter().for_each(|copy| recorder.release(copy));
    Ok(())
}

/// Declares the tiles, their order, the instructions and the results. With `copies`, the kernel has
/// bound its operands as chunks.
pub(super) fn declare(
    kernel: &mut Kernel<'_>,
    product: &Product,
    layout: &Layout,
    split: Split,
    copies: bool,
) {
    let (units, [m_axis, n_axis, _]) = (layout.units, product.axes());
    units.declare(kernel, layout.stages * layout.stage(), layout.resident);
    units.declare_tile(kernel, "a", layout.tiles[A], true, copies);
    units.declare_tile(kernel, "b", layout.tiles[B], false, copies);
    if units.instructions == Instructions::Warpgroup {
        units.declare_wgmma(
            kernel,
            "multiply_async",
            layout.sides[1],
            Some(layout.tiles[A]),
            layout.tiles[B],
        );
    }
    // Where rows aren't whole vectors, neighbouring invocations write neighbouring elements.
    let turned = !packs(&product.space, OUT, n_axis);
    product.declare(kernel, split, if turned { m_axis } else { n_axis }, !turned);
    units.declare_sums(kernel, layout.sums, turned);

    let ([down, across], rows) = (counts(product, layout), layout.sides[0]);
    kernel.params([("tiles_down", down), ("tiles_across", across)]);
    kernel.constant("TILE_ROWS", rows);
    kernel.constant("TILE_COLUMNS", layout.sides[1]);
    kernel.constant("BAND", BAND_ROWS / rows);
    kernel.constant("DEPTH", layout.depth());
    kernel.constant("STAGES", layout.stages);
    kernel.constant("STAGE", layout.stage());
    kernel.constant("STEPS", layout.tiling.depth / units.step_chunks() / layout.sums.deep);
    kernel.constant("WARPS_ACROSS", layout.tiling.warps[1]);
    kernel.define("chained", kernel.builder.target.chains_launches);
    kernel.builder.awaits = false;
    kernel.include("matmul/units.wgsl");
}
