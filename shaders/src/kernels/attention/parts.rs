//! Splits the keys among workgroups, and merges their results (split-K, as in flash decoding).
//!
//! Each part leaves in scratch memory the output that its keys alone would give, with their greatest
//! score and the sum of their weights.

use registry_core::DeviceError;

use super::{Attention, OUT};
use crate::codegen::{ELEMENT_WORK, THREADS, declare_segmented_reduction};
use crate::kernels::floats::{Floats, dense_view, packs};
use crate::kernels::kernel::Kernel;
use crate::kernels::{MOST_TRIPS, compute_units};
use crate::recorder::Recorder;
use crate::space::Space;
use crate::{Binding, Target};

/// The most keys in a part, which bounds a workgroup's time.
pub(super) const MOST_KEYS: u64 = 1 << 16;

/// To fill the device, the keys are split to make this many workgroups to a compute unit.
const GROUPS_PER_UNIT: u64 = 4;
/// The shortest parts, and the most, that are made only to fill the device.
const LEAST_FILLING_KEYS: u64 = 256;
const MOST_FILLING_PARTS: u64 = 64;

/// The parts that one invocation merges, unless more than this many would have to share a vector.
const PARTS_PER_THREAD: u64 = 2;
const MOST_SHARERS: u64 = 32;

/// The most parts whose results fit in one binding, and that the merge's two loops can take.
pub(super) fn most(attention: &Attention, target: &Target) -> u64 {
    let [m, _, _, e] = attention.sizes();
    (target.window_bytes() / (attention.heads() * m * 4 * e.max(2))).clamp(1, MOST_TRIPS / 2)
}

pub(super) struct Parts {
    pub count: u64,
    /// What the main launch writes, with the parts in place of the keys. If there are several, its
    /// first view is scratch memory and its second the op's output.
    results: Space,
    /// Each part's greatest score and sum of weights, if there are several.
    weights: Option<Binding>,
}

impl Parts {
    /// For a kernel of `groups` workgroups to a part, which gains nothing by splitting `few_keys`.
    pub fn filling(
        recorder: &mut Recorder<'_>,
        attention: &Attention,
        groups: u64,
        few_keys: u64,
    ) -> Self {
        let (n, units) = (attention.sizes()[1], compute_units(recorder.target));
        let filling = if n > few_keys { GROUPS_PER_UNIT * units / groups } else { 1 };
        Self::new(recorder, attention, filling.min(n / LEAST_FILLING_KEYS))
    }

    /// As near to `wanted` parts as the limits allow.
    pub fn new(recorder: &mut Recorder<'_>, attention: &Attention, wanted: u64) -> Self {
        let ([_, n_axis, d_axis, _], [m, _, _, e]) = (attention.axes(), attention.sizes());
        let (target, wanted) = (recorder.target, wanted.min(MOST_FILLING_PARTS));
        let count = wanted.min(most(attention, target)).max(attention.least_parts(target));

        let out = attention.space.views[OUT].clone();
        let mut results = Space { shape: attention.space.shape.clone(), views: vec![out] };
        (results.shape[n_axis], results.shape[d_axis]) = (count, 1);
        let weights = (count > 1).then(|| {
            let queries = attention.heads() * m;
            let means = recorder.scratch(4 * queries * count * e);
            results.views.insert(0, dense_view(means, &results.shape, &[d_axis]));
            let size = 8 * queries * count;
            Binding { resource: recorder.scratch(size), offset: 0, size }
        });
        Self { count, results, weights }
    }

    /// Binds `out`, and `part_weights` if the template variable `split` is true.
    pub fn declare(&self, kernel: &mut Kernel<'_>, values_packed: bool) {
        let [m_axis, n_axis, axis] = [4, 3, 1].map(|back| self.results.rank() - back);
        if let Some(weights) = self.weights {
            kernel.builder.bind("part_weights", "vec2<f32>", weights, true);
        }
        kernel.define("split", self.weights.is_some());
        kernel.params([("parts", self.count)]);
        let packed = values_packed && packs(&self.results, 0, axis);
        let out = Floats { space: &self.results, view: 0, leading: m_axis, axis, packed };
        out.output(kernel, "out");
        out.stride(kernel, "out_row", m_axis);
        out.stride(kernel, "out_part", n_axis);
        out.stride(kernel, "out_head", m_axis - 1);
    }

    /// Combines the parts into the op's output, if there are several.
    pub fn merge(self, recorder: &mut Recorder<'_>) -> Result<(), DeviceError> {
        let (results, Some(weights)) = (&self.results, self.weights) else { return Ok(()) };
        let (part_axis, axis) = (results.rank() - 3, results.rank() - 1);
        let (queries, e) = (results.count(0..part_axis), results.shape[axis]);
        let packed = packs(results, 0, axis) && packs(results, 1, axis);
        let floats = |view| Floats { space: results, view, leading: part_axis, axis, packed };

        let mut kernel = Kernel::new("attention_merge_parts", THREADS, recorder.target);
        kernel.builder.bind("part_weights", "vec2<f32>", weights, false);
        floats(0).input(&mut kernel, "means");
        floats(1).output(&mut kernel, "out");
        kernel.flag("PACKED", packed);
        kernel.params([("queries", queries), ("e", e), ("parts", self.count)]);
        let sharers = self.count.div_ceil(PARTS_PER_THREAD).next_power_of_two().min(MOST_SHARERS);
        kernel.params([("sharer_bits", sharers.ilog2().into())]);
        declare_segmented_reduction(&mut kernel.builder, "segment_max", "f32", "max");
        declare_segmented_reduction(&mut kernel.builder, "segment_sum", "vec4<f32>", "add_vectors");
        kernel.compensate(true);
        kernel.include("attention/mean.wgsl");
        kernel.include("attention/merge_parts.wgsl");
        let work = THREADS * 4 * self.count.div_ceil(sharers) * ELEMENT_WORK;
        kernel.launch(recorder, (queries * e.div_ceil(4)).div_ceil(THREADS / sharers), work)?;
        for scratch in results.views[0].resource.into_iter().chain([weights.resource]) {
            recorder.release(scratch);
        }
        Ok(())
    }
}
