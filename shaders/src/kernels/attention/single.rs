//! One query to a workgroup, which is the quickest way through a cache when there are few.

use registry_core::DeviceError;

use super::{Attention, K, OUT, Q, V};
use crate::codegen::{ELEMENT_WORK, THREADS, declare_segmented_reduction};
use crate::kernels::floats::{Floats, dense_view, packs};
use crate::kernels::kernel::Kernel;
use crate::kernels::{compute_units, threads_up_to};
use crate::recorder::Recorder;
use crate::space::Space;
use crate::{Binding, Target};

/// The workgroup size, and the size when there are at most `FEW_KEYS`.
const LONG_THREADS: u64 = 512;
const SHORT_THREADS: u64 = 128;
const FEW_KEYS: u64 = 64;
/// The least and most invocations that share a key.
const SEGMENTS: [u64; 2] = [8, 32];
/// The keys are split to make this many workgroups to a compute unit.
const GROUPS_PER_UNIT: u64 = 4;
/// A cache of up to this many keys takes one launch.
const MOST_UNSPLIT_KEYS: u64 = 1024;
const LEAST_PART_KEYS: u64 = 256;
const MOST_PARTS: u64 = 64;

/// The workgroup memory of an invocation: its sums, its share of the weights, and `segment_sum`'s.
const THREAD_BYTES: u64 = 16 + 1 + 16;

fn parts_for(attention: &Attention, groups: u64, target: &Target) -> u64 {
    let [m, n, _, e] = attention.sizes();
    if n <= MOST_UNSPLIT_KEYS {
        return 1;
    }
    let room = target.window_bytes() / (attention.heads() * m * 4 * e.max(2));
    let wanted = GROUPS_PER_UNIT * compute_units(target) / groups;
    wanted.min(room).min(n / LEAST_PART_KEYS).clamp(1, MOST_PARTS)
}

pub(super) fn plan(recorder: &mut Recorder<'_>, attention: Attention) -> Result<(), DeviceError> {
    let ([m_axis, n_axis, d_axis, e_axis], [m, n, d, e]) = (attention.axes(), attention.sizes());
    let wanted = if n <= FEW_KEYS { SHORT_THREADS } else { LONG_THREADS };
    let threads = threads_up_to(wanted, THREAD_BYTES, recorder.target);
    let segment_size = d.max(e).div_ceil(4).next_power_of_two().clamp(SEGMENTS[0], SEGMENTS[1]);
    let (queries, slices) = (attention.heads() * m, e.div_ceil(4 * segment_size));
    let parts = parts_for(&attention, queries * slices, recorder.target);

    // What this launch writes, with the parts in place of the keys.
    let out = attention.space.views[OUT].clone();
    let mut results = Space { shape: attention.space.shape.clone(), views: vec![out] };
    (results.shape[n_axis], results.shape[d_axis]) = (parts, 1);
    let mut kernel = Kernel::new("attention_single", threads, recorder.target);
    let weights = (parts > 1).then(|| {
        let means = recorder.scratch(4 * queries * parts * e);
        results.views.insert(0, dense_view(means, &results.shape, &[d_axis]));
        let size = 8 * queries * parts;
        Binding { resource: recorder.scratch(size), offset: 0, size }
    });
    if let Some(weights) = weights {
        kernel.builder.bind("part_weights", "vec2<f32>", weights, true);
    }
    let note = if parts > 1 { "part_weights[at] = weights;" } else { "" };
    kernel.builder.declare(format_args!("fn note_part(at: u32, weights: vec2<f32>) {{ {note} }}"));

    let keys_packed = packs(&attention.space, Q, d_axis) && packs(&attention.space, K, d_axis);
    let values_packed = packs(&attention.space, V, e_axis);
    let inputs = [
        ("q", attention.floats(Q, d_axis, keys_packed), m_axis),
        ("k", attention.floats(K, d_axis, keys_packed), n_axis),
        ("v", attention.floats(V, e_axis, values_packed), n_axis),
    ];
    for (name, floats, row_axis) in inputs {
        floats.input(&mut kernel, name);
        floats.stride(&mut kernel, &format!("{name}_row"), row_axis);
    }
    let packed = values_packed && packs(&results, 0, e_axis);
    let out = Floats { space: &results, view: 0, leading: m_axis, axis: e_axis, packed };
    out.output(&mut kernel, "out");
    out.stride(&mut kernel, "out_row", m_axis);
    out.stride(&mut kernel, "out_part", n_axis);

    attention.declare(&mut kernel);
    kernel.flag("KEYS_PACKED", keys_packed);
    kernel.flag("VALUES_PACKED", values_packed);
    kernel.constant("SEGMENT_SIZE", segment_size);
    kernel.params([("parts", parts), ("slices", slices)]);
    declare_segmented_reduction(&mut kernel.builder, "segment_sum", "vec4<f32>", "add_vectors");
    kernel.include("attention/mean.wgsl");
    kernel.include("attention/single.wgsl");
    let work = n.div_ceil(parts) * (d + 4 * segment_size) * ELEMENT_WORK;
    kernel.launch(recorder, queries * slices * parts, work)?;
    weights.map_or(Ok(()), |weights| merge_parts(recorder, &results, weights))
}

/// Combines the parts' means, which are the first view of `results`, into the second.
fn merge_parts(
    recorder: &mut Recorder<'_>,
    results: &Space,
    weights: Binding,
) -> Result<(), DeviceError> {
    let (part_axis, axis) = (results.rank() - 3, results.rank() - 1);
    let (queries, e) = (results.count(0..part_axis), results.shape[axis]);
    let packed = packs(results, 0, axis) && packs(results, 1, axis);
    let floats = |view| Floats { space: results, view, leading: part_axis, axis, packed };

    let mut kernel = Kernel::new("attention_merge_parts", THREADS, recorder.target);
    kernel.builder.bind("part_weights", "vec2<f32>", weights, false);
    floats(0).input(&mut kernel, "means");
    floats(1).output(&mut kernel, "out");
    kernel.flag("PACKED", packed);
    kernel.params([("queries", queries), ("e", e), ("parts", results.shape[part_axis])]);
    kernel.include("attention/mean.wgsl");
    kernel.include("attention/merge_parts.wgsl");
    let work = THREADS * 4 * results.shape[part_axis] * ELEMENT_WORK;
    kernel.launch(recorder, (queries * e.div_ceil(4)).div_ceil(THREADS), work)?;
    for scratch in results.views[0].resource.into_iter().chain([weights.resource]) {
        recorder.release(scratch);
    }
    Ok(())
}
