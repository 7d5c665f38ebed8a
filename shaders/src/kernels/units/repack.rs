//! Copies an operand that the matrix units can't load into scratch memory, as whole chunks.

use registry_core::DeviceError;

use super::{CHUNK, per_chunk};
use crate::codegen::{ELEMENT_WORK, THREADS};
use crate::kernels::floats::Floats;
use crate::kernels::kernel::Kernel;
use crate::recorder::Recorder;
use crate::space::{Space, View};
use crate::{Binding, Target};

/// The chunks of a line that neighbours write where the source runs across the lines. Both sides then
/// move whole sectors of 32 bytes.
const TRANSPOSING_CHUNKS: u64 = 2;

/// The extents of the copy: `axis` is padded, and other axes along which `view` stands still are dropped.
fn extents(view: &View, shape: &[u64], axis: usize) -> Vec<u64> {
    let extent = |other: usize| match other == axis {
        true => shape[axis].next_multiple_of(per_chunk(view.dtype)),
        false if view.strides[other] == 0 => 1,
        false => shape[other],
    };
    (0..shape.len()).map(extent).collect()
}

/// Whether the copy would fit in a binding.
pub(in crate::kernels) fn fits(view: &View, shape: &[u64], axis: usize, target: &Target) -> bool {
    let bytes =
        extents(view, shape, axis).into_iter().fold(view.dtype.size() as u64, u64::saturating_mul);
    bytes <= target.window_bytes()
}

/// A copy of `view` that runs along `axis`, which is padded with zeros to whole chunks. The other axes
/// keep their order.
pub(in crate::kernels) fn repack(
    recorder: &mut Recorder<'_>,
    view: &View,
    shape: &[u64],
    axis: usize,
) -> Result<View, DeviceError> {
    let mut extents = extents(view, shape, axis);
    let (mut strides, mut elements) = (vec![0; shape.len()], extents[axis]);
    strides[axis] = 1;
    for other in (0..shape.len()).rev().filter(|&other| other != axis && extents[other] > 1) {
        strides[other] = elements as i64;
        elements *= extents[other];
    }
    let (chunks, size) =
        (extents[axis] / per_chunk(view.dtype), elements * view.dtype.size() as u64);
    let resource = recorder.scratch(size);

    extents[axis] = shape[axis];
    let mut space = Space { shape: extents, views: vec![view.clone()] };
    space.move_axis(axis, shape.len() - 1);
    let leading = space.coalesce(0..shape.len() - 1);
    let most = if view.strides[axis].abs() == 1 { THREADS } else { TRANSPOSING_CHUNKS };
    let (lines, across) = (size / CHUNK / chunks, chunks.next_power_of_two().min(most));
    let strips = chunks.div_ceil(across);

    let mut kernel = Kernel::new("repack", THREADS, recorder.target);
    Floats { space: &space, view: 0, leading, axis: leading, packed: false }
        .input(&mut kernel, "source");
    kernel.builder.bind("chunks", "vec4<u32>", Binding { resource, offset: 0, size }, true);
    kernel.define("dtype", view.dtype.name());
    kernel.params([("lines", lines), ("length", shape[axis]), ("chunks", chunks)]);
    kernel.params([("across_bits", across.ilog2().into()), ("strips", strips)]);
    kernel.include("units/repack.wgsl");
    kernel.launch(
        recorder,
        lines.div_ceil(THREADS / across) * strips,
        THREADS * CHUNK * ELEMENT_WORK,
    )?;
    Ok(View { resource: Some(resource), dtype: view.dtype, offset: 0, strides })
}
