//! The kernel for Hopper, whose workgroups stay from tile to tile. One invocation has the TMA fill the
//! stages, and whole warpgroups multiply them (warp specialisation).

use minijinja::context;
use registry_core::DeviceError;

use super::tilings::Layout;
use super::{A, B, Product, Split, units};
use crate::kernels::compute_units;
use crate::kernels::kernel::Kernel;
use crate::kernels::units::{CHUNK, PANEL, Tile, per_chunk};
use crate::recorder::Recorder;
use crate::{Resource, TensorMap};

const WARPGROUP: u64 = 128;
/// The registers of a compute unit, and those that each invocation of the copying warpgroup keeps.
const REGISTERS: u64 = 1 << 16;
const COPYING_REGISTERS: u64 = 40;
const MOST_REGISTERS: u64 = 248;
/// What the compiler wants beside the sums of a `wgmma`.
const WGMMA_REGISTERS: u64 = 32;

/// Whether tensor maps can describe the operands, once those that `repacks` names have been copied.
pub(super) fn suits(product: &Product, k_major: [bool; 2], repacks: [bool; 2]) -> bool {
    let (axes, shape) = (product.axes(), &product.space.shape);
    let is_regular = |view: usize| {
        let strides = &product.space.views[view].strides;
        let [run, line] = if k_major[view] { [axes[2], axes[view]] } else { [axes[view], axes[2]] };
        // A map's lines neither overlap nor repeat.
        let least = if repacks[view] { 1 } else { shape[run] };
        let pitch = if repacks[view] { strides[line].abs() } else { strides[line] };
        (shape[line] == 1 || pitch >= least as i64)
            && (repacks[view] || strides[..axes[0]].iter().all(|&it| it >= 0))
    };
    product.windows.is_none() && axes[0] <= 2 && is_regular(A) && is_regular(B)
}

/// An operand's map, for copies of one panel.
fn tensor_map(product: &Product, view: usize, tile: Tile) -> TensorMap {
    let (axes, shape, operand) = (product.axes(), &product.space.shape, &product.space.views[view]);
    let [run, line] = if tile.k_major { [axes[2], axes[view]] } else { [axes[view], axes[2]] };
    let size = operand.dtype.size() as u64;
    // An axis that is absent or broadcast has a length of 1.
    let outer = [Some(line), Some(axes[0] - 1), axes[0].checked_sub(2)].map(|axis| match axis {
        Some(axis) if shape[axis] > 1 && operand.strides[axis] > 0 => {
            (shape[axis], operand.strides[axis] as u64 * size)
        }
        _ => (1, CHUNK),
    });
    TensorMap {
        resource: operand.resource.unwrap_or(Resource::Input(view)),
        offset: operand.offset as u64 * size,
        dtype: operand.dtype,
        extents: [shape[run], outer[0].0, outer[1].0, outer[2].0],
        strides: outer.map(|axis| axis.1),
        tile: [PANEL * per_chunk(operand.dtype), tile.lines, 1, 1].map(|it| it as u32),
    }
}

pub(super) fn launch(
    recorder: &mut Recorder<'_>,
    product: &Product,
    layout: &Layout,
    split: Split,
) -> Result<(), DeviceError> {
    let groups = layout.sums.warps / 4;
    // A whole warpgroup that copies can hand its spare registers to the others. But a kernel must start
    // with enough for one `wgmma`, and where that leaves too few a single warp copies.
    let each = REGISTERS / ((groups + 1) * WARPGROUP * layout.resident) / 8 * 8;
    let hands_over = (layout.sides[1] / 2 + WGMMA_REGISTERS..MOST_REGISTERS).contains(&each);
    let threads = groups * WARPGROUP + if hands_over { WARPGROUP } else { layout.units.warp };
    let mut kernel = Kernel::new("matmul_persistent", threads, recorder.target);
    for (view, name) in [(A, "a"), (B, "b")] {
        let (tile, map) = (layout.tiles[view], tensor_map(product, view, layout.tiles[view]));
        kernel.builder.bind_map(&format!("{name}_map"), map);
        for (axis, extent) in ["inner", "outer"].into_iter().zip(&map.extents[2..]) {
            kernel.builder.param(format_args!("{name}_last_{axis}"), extent - 1);
        }
        let variables = context!(
            name, NAME => name.to_uppercase(), k_major => tile.k_major, panels => tile.chunks / PANEL,
        );
        kernel.include_with("matmul/tensor_map.wgsl", variables);
    }
    units::declare(&mut kernel, product, layout, split, false);

    let [down, across] = units::counts(product, layout);
    let tiles = product.batches() * split.parts * down * across;
    let workgroups = tiles.min(layout.resident * compute_units(recorder.target));
    let inner_batches = product.space.shape[product.axes()[0] - 1];
    kernel.params([("tiles", tiles), ("workgroups", workgroups), ("inner_batches", inner_batches)]);
    let multiplying =
        ((each * (groups + 1) - COPYING_REGISTERS) / groups / 8 * 8).min(MOST_REGISTERS);
    kernel.define("copying_registers", COPYING_REGISTERS);
    kernel.define("multiplying_registers", multiplying);
    kernel.define("hands_over", hands_over);
    kernel.include("matmul/persistent.wgsl");
    kernel.launch(recorder, workgroups, 1)
}
