//! One query to a workgroup, which is the quickest way through a cache when there are few.

use registry_core::DeviceError;

use super::parts::Parts;
use super::{Attention, K, Q, V};
use crate::Target;
use crate::codegen::{ELEMENT_WORK, declare_segmented_reduction};
use crate::kernels::floats::packs;
use crate::kernels::kernel::Kernel;
use crate::kernels::{MOST_TRIPS, threads_up_to};
use crate::recorder::Recorder;

/// The workgroup size, and the size when there are at most `FEW_KEYS`.
const LONG_THREADS: u64 = 512;
const SHORT_THREADS: u64 = 128;
const FEW_KEYS: u64 = 64;
/// The least and most invocations that share a key.
const SEGMENT_SIZES: [u64; 2] = [8, 32];
/// A cache of up to this many keys takes one launch.
const MOST_UNSPLIT_KEYS: u64 = 1024;

/// The workgroup memory of an invocation: its sums, its share of the weights, and `segment_sum`'s.
const THREAD_BYTES: u64 = 16 + 1 + 16;

/// The size of a workgroup, and of its segments.
fn sizes(attention: &Attention, target: &Target) -> (u64, u64) {
    let [_, n, d, e] = attention.sizes();
    let wanted = if n <= FEW_KEYS { SHORT_THREADS } else { LONG_THREADS };
    let covering = d.max(e).div_ceil(4).next_power_of_two();
    (
        threads_up_to(wanted, THREAD_BYTES, target),
        covering.clamp(SEGMENT_SIZES[0], SEGMENT_SIZES[1]),
    )
}

/// The most keys that a workgroup can take within the limit on its loops.
pub(super) fn most_keys(attention: &Attention, target: &Target) -> u64 {
    let (threads, segment_size) = sizes(attention, target);
    // A round takes four keys for each segment. Its loops are the dot product's and `segment_sum`'s.
    let round_trips = attention.sizes()[2].div_ceil(4 * segment_size) + 10;
    MOST_TRIPS / round_trips * (4 * threads / segment_size)
}

pub(super) fn plan(recorder: &mut Recorder<'_>, attention: &Attention) -> Result<(), DeviceError> {
    let ([m_axis, n_axis, d_axis, e_axis], [m, n, d, e]) = (attention.axes(), attention.sizes());
    let (threads, segment_size) = sizes(attention, recorder.target);
    let slices = e.div_ceil(4 * segment_size);
    let groups = attention.heads() * m * slices;
    let parts = Parts::filling(recorder, attention, groups, MOST_UNSPLIT_KEYS);

    let mut kernel = Kernel::new("attention_single", threads, recorder.target);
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
    parts.declare(&mut kernel, values_packed);

    attention.declare(&mut kernel, false);
    kernel.flag("KEYS_PACKED", keys_packed);
    kernel.flag("VALUES_PACKED", values_packed);
    kernel.constant("SEGMENT_SIZE", segment_size);
    kernel.params([("slices", slices)]);
    declare_segmented_reduction(&mut kernel.builder, "segment_sum", "vec4<f32>", "add_vectors");
    kernel.compensate(n > MOST_UNSPLIT_KEYS);
    kernel.include("attention/single.wgsl");
    let work = n.div_ceil(parts.count) * (d + 4 * segment_size) * ELEMENT_WORK;
    kernel.launch(recorder, groups * parts.count, work)?;
    parts.merge(recorder)
}
