//! A tile to a workgroup, all of whose warps both copy and multiply.

use minijinja::context;
use registry_core::DeviceError;

use super::tilings::Layout;
use super::windows::IMAGES;
use super::{A, B, Product, Split, units};
use crate::codegen::ELEMENT_WORK;
use crate::kernels::floats::bind_items;
use crate::kernels::kernel::Kernel;
use crate::kernels::units::{Instructions, per_chunk};
use crate::recorder::Recorder;

pub(super) fn launch(
    recorder: &mut Recorder<'_>,
    product: &Product,
    layout: &Layout,
    split: Split,
) -> Result<(), DeviceError> {
    let (threads, per_chunk) =
        (layout.sums.warps * layout.units.warp, per_chunk(layout.units.dtype));
    let mut kernel = Kernel::new("matmul_pipelined", threads, recorder.target);
    for (view, name, extent) in [(A, "a", "m"), (B, "b", "n")] {
        let (tile, windows) = (layout.tiles[view], product.windows_of(view));
        if let Some(windows) = windows {
            bind_items(&mut kernel, name, "vec4<u32>", (&windows.images, 0, IMAGES), false);
            windows.declare(&mut kernel, per_chunk, tile.chunks);
        } else {
            bind_items(
                &mut kernel,
                name,
                "vec4<u32>",
                (&product.space, view, product.axes()[0]),
                false,
            );
            let line_axis = product.axes()[if tile.k_major { view } else { 2 }];
            let pitch = product.space.views[view].strides[line_axis] / per_chunk as i64;
            kernel.builder.param(format_args!("{name}_pitch"), pitch as u64);
        }
        let (prefix, turns) = (name.to_uppercase(), (tile.lines * tile.chunks).div_ceil(threads));
        kernel.constant(format_args!("{prefix}_TURNS"), turns);
        let is_cooperative = layout.units.instructions == Instructions::Cooperative;
        let variables = context!(
            name, extent, turns, is_cooperative, NAME => prefix, k_major => tile.k_major, windows => windows.is_some(),
        );
        kernel.include_with("matmul/loader.wgsl", variables);
    }
    units::declare(&mut kernel, product, layout, split, true);
    kernel.include("matmul/pipelined.wgsl");
    let [down, across] = units::counts(product, layout);
    let work = layout.sides[0] * layout.sides[1] * (split.length / 4 + ELEMENT_WORK);
    kernel.launch(recorder, product.batches() * split.parts * down * across, work)
}
