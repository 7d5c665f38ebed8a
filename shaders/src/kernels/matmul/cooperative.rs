//! The product of two `f16` matrices on the matrix units, through cooperative matrices.

use minijinja::context;
use registry_core::{DType, DeviceError};

use super::{A, B, OUT, Product, Split};
use crate::Target;
use crate::codegen::ELEMENT_WORK;
use crate::kernels::compute_units;
use crate::kernels::floats::{bind_items, packs};
use crate::kernels::kernel::Kernel;
use crate::recorder::Recorder;

/// The side of a cooperative matrix.
const FRAGMENT: u64 = 16;
const SUBGROUP: u32 = 32;
/// Subgroups down and across a tile.
const SUBGROUPS: [u64; 2] = [2, 4];
/// The side of a tile of the output.
const TILE: u64 = 128;
/// The steps of `k` in a panel.
const DEPTH: u64 = 32;
/// Two panels of each operand, and a fragment of the output for each subgroup.
const WORKGROUP_BYTES: u32 = 48 << 10;
const LEAST_PART_LENGTH: u64 = 256;

/// Whether the device has the units, and each operand runs along one of its axes in whole vectors.
pub(super) fn suits(product: &Product, target: &Target) -> bool {
    let [m_axis, n_axis, k_axis] = product.axes();
    let runs = |view, axis| [axis, k_axis].into_iter().any(|run| packs(&product.space, view, run));
    target.cooperative_f16
        && target.subgroup_sizes == Some((SUBGROUP, SUBGROUP))
        && target.workgroup_bytes >= WORKGROUP_BYTES
        && product.space.views[A].dtype == DType::F16
        && runs(A, m_axis)
        && runs(B, n_axis)
}

pub(super) fn plan(recorder: &mut Recorder<'_>, product: Product) -> Result<(), DeviceError> {
    let (target, [m, n, k]) = (recorder.target, product.sizes());
    let counts = [m, n].map(|side| side.div_ceil(TILE));
    let idle = compute_units(target) / (product.batches() * counts[0] * counts[1]);
    let split =
        Split::new(k, idle.min(k / LEAST_PART_LENGTH).min(product.most_parts(target)), DEPTH);
    product.in_parts(recorder, split.parts, |recorder, product| {
        launch(recorder, product, counts, split)
    })
}

fn launch(
    recorder: &mut Recorder<'_>,
    product: &Product,
    [down, across]: [u64; 2],
    split: Split,
) -> Result<(), DeviceError> {
    let (space, [m_axis, n_axis, k_axis]) = (&product.space, product.axes());
    let threads = u64::from(SUBGROUP) * SUBGROUPS[0] * SUBGROUPS[1];
    let mut kernel = Kernel::new("matmul_cooperative", threads, recorder.target);
    kernel.constant("TILE", TILE);
    kernel.constant("DEPTH", DEPTH);
    kernel.constant("SLICES", DEPTH / FRAGMENT);
    let loads = TILE * DEPTH / 4 / threads;
    kernel.constant("LOADS", loads);
    kernel.constant("SUBGROUPS_ACROSS", SUBGROUPS[1]);

    for (view, axis, name, prefix) in [(A, m_axis, "a", "A"), (B, n_axis, "b", "B")] {
        bind_items(&mut kernel, name, "vec4<f16>", (space, view, m_axis), false);
        let floats = product.floats(view, axis, true);
        floats.stride(&mut kernel, &format!("{name}_step"), axis);
        floats.stride(&mut kernel, &format!("{name}_k"), k_axis);
        let along_k = packs(space, view, k_axis);
        kernel.flag(format_args!("{prefix}_ALONG_K"), along_k);
        kernel.constant(format_args!("{prefix}_FRAGMENTS"), TILE / FRAGMENT / SUBGROUPS[view]);
        let by_rows = along_k == (view == A);
        kernel.include_with(
            "matmul/half_panel.wgsl",
            context!(side => name, SIDE => prefix, LOADS => loads, by_rows),
        );
    }
    product.declare(&mut kernel, split, packs(space, OUT, n_axis));
    kernel.params([("tiles_down", down), ("tiles_across", across)]);
    kernel.include("matmul/cooperative.wgsl");
    let work = TILE * TILE * (split.length + ELEMENT_WORK);
    kernel.launch(recorder, product.batches() * split.parts * down * across, work)
}
