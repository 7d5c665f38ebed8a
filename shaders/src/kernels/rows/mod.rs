//! `softmax`, `log_softmax`, `layer_norm` and `rms_norm`, over the space `[rows.., length]`.
//!
//! Each op is a template that summarises a chunk of a row, merges summaries, and applies the total.
//! Merging makes it a one-pass algorithm: online softmax, or Welford's variance. What fits in the
//! registers of a workgroup, or of a cluster of them, is read once, and the rest twice.

use registry_core::{DeviceError, OpSpec};

use super::floats::{Floats, packs};
use super::kernel::Kernel;
use super::{compute_units, spec, threads_up_to};
use crate::codegen::{ELEMENT_WORK, THREADS, declare_segmented_reduction};
use crate::recorder::Recorder;
use crate::space::{Space, View};
use crate::{Binding, Resource, Target};

/// The vectors that an invocation may hold. The first that covers the row is taken.
const HELD_VECTORS: [u64; 2] = [4, 16];
/// Others that are taken where they suit, and the invocations that a compute unit should still have.
const MORE_VECTORS: [u64; 2] = [6, 8];
const BUSY_INVOCATIONS: u64 = 512;

/// The workgroup size for longer rows. A large one keeps few rows in flight, so that more of the
/// second read comes from the cache.
const STREAM_THREADS: u64 = 1024;
const STREAM_VECTORS: u64 = 4;
/// With at least this many rows to a compute unit, each row is one workgroup's.
const WHOLE_ROWS_PER_UNIT: u64 = 3;
/// Otherwise rows are split to make this many workgroups to a compute unit.
const PARTS_PER_UNIT: u64 = 8;

/// The most chunks that a workgroup merges in sequence, which bounds its rounding error and its loops.
const MOST_PART_CHUNKS: u64 = 64;

/// The workgroups of a cluster.
const CLUSTER_THREADS: u64 = 256;
const CLUSTER_VECTORS: u64 = 16;

/// The work of reading a vector with its weights, and of writing it.
const VECTOR_WORK: u64 = 4 * 4 * ELEMENT_WORK;

/// The most that any op's summary takes.
const SUMMARY_BYTES: u64 = 16;
/// The bits of `p.phases`.
const SUMMARIZE: u64 = 1;
const APPLY: u64 = 2;

/// The views, of which the last two are the norms'.
const NAMES: [&str; 4] = ["out", "x", "weight", "bias"];

struct Rows {
    label: &'static str,
    template: &'static str,
    eps: f32,
}

pub(crate) fn plan(recorder: &mut Recorder<'_>, op: &OpSpec) -> Result<(), DeviceError> {
    let (label, template, inputs) = match op.name.as_str() {
        "softmax" => ("softmax", "rows/softmax.wgsl", 1),
        "log_softmax" => ("log_softmax", "rows/softmax.wgsl", 1),
        "rms_norm" => ("rms_norm", "rows/rms_norm.wgsl", 2),
        _ => ("layer_norm", "rows/layer_norm.wgsl", 3),
    };
    op.only_attrs(&[if inputs == 1 { "axis" } else { "eps" }])?;
    let ([x], out) = spec::operands(op)?;
    if op.inputs.len() != inputs || op.inputs.iter().any(|input| input.dtype != out.dtype) {
        return spec::decline(op, "these operands");
    }
    spec::require(op, x.shape == out.shape, "an output of its input's shape")?;

    let rank = x.shape.len();
    let (first_axis, eps) = match (op.inputs.get(1), op.float("eps")) {
        (None, _) => (spec::axis(op, rank)?, 0.0),
        (Some(weight), Some(eps)) => (rank.saturating_sub(weight.shape.len()), eps as f32),
        (Some(_), None) => return spec::decline(op, "an `eps` that isn't a number"),
    };
    // The primitives walk across such rows, which suits memory better.
    if inputs == 1 && x.shape[first_axis + 1..].iter().any(|&extent| extent > 1) {
        return spec::decline(op, "an axis other than the last");
    }

    let mut views = vec![View::of(Resource::Output(0), out), View::of(Resource::Input(0), x)];
    for (index, input) in op.inputs.iter().enumerate().skip(1) {
        spec::require(op, input.shape == x.shape[first_axis..], "weights shaped as its last axes")?;
        let mut view = View::of(Resource::Input(index), input);
        view.strides.splice(0..0, vec![0; first_axis]);
        views.push(view);
    }
    let mut space = Space::new(&x.shape, views);
    if space.coalesce(first_axis..rank) > 1 {
        return spec::decline(op, "rows that aren't evenly spaced");
    }
    let axis = space.coalesce(0..first_axis);

    let rows = Rows { label, template, eps };
    for space in spec::windows(op, space, axis..axis + 1, recorder.target)? {
        match held_vectors(&space, recorder.target) {
            Some(vectors) => rows.held(recorder, &space, vectors)?,
            None if suits_clusters(&space, recorder.target) => rows.clustered(recorder, &space)?,
            None => rows.streamed(recorder, &space)?,
        }
    }
    Ok(())
}

/// The vectors of an invocation, if one workgroup can hold a row.
fn held_vectors(space: &Space, target: &Target) -> Option<u64> {
    let (rows, length) = (space.count(0..space.rank() - 1), space.shape[space.rank() - 1]);
    let least = HELD_VECTORS.into_iter().find(|vectors| 4 * vectors * THREADS >= length)?;
    let segment_size = |vectors: u64| length.div_ceil(4 * vectors).next_power_of_two();
    // Halves arrive so quickly that merging summaries is a large share of the work. Widths such as 768
    // also leave a quarter of a segment idle. Both gain from fewer invocations, if enough are left.
    let is_better = |&vectors: &u64| {
        let is_tighter = vectors * segment_size(vectors) < least * segment_size(least);
        (is_tighter || space.views[0].dtype.size() == 2)
            && segment_size(vectors) < segment_size(least)
            && rows * segment_size(vectors) >= BUSY_INVOCATIONS * compute_units(target)
    };
    Some(MORE_VECTORS.into_iter().find(is_better).unwrap_or(least))
}

/// Whether clusters would occupy the device, or the rows are too short to gain by a second launch.
fn suits_clusters(space: &Space, target: &Target) -> bool {
    let (axis, cluster) = (space.rank() - 1, u64::from(target.cluster));
    let held = cluster * 4 * CLUSTER_VECTORS * CLUSTER_THREADS;
    cluster > 1
        && space.shape[axis] <= MOST_PART_CHUNKS * held
        && (space.shape[axis] <= 2 * held
            || space.count(0..axis) * cluster >= compute_units(target))
}

/// How the chunks of a row are shared among workgroups.
#[derive(Clone, Copy)]
struct Parts {
    threads: u64,
    vectors: u64,
    chunks: u64,
    part_chunks: u64,
    count: u64,
}

impl Parts {
    /// At most `most` parts, unless they would be too long.
    fn at_most(most: u64, length: u64, threads: u64, vectors: u64) -> Self {
        let chunks = length.div_ceil(4 * vectors * threads);
        let part_chunks = chunks.div_ceil(most).min(MOST_PART_CHUNKS);
        Self { threads, vectors, chunks, part_chunks, count: chunks.div_ceil(part_chunks) }
    }

    /// The work of one part.
    fn work(&self) -> u64 {
        self.part_chunks * self.threads * self.vectors * VECTOR_WORK
    }
}

impl Rows {
    fn kernel<'a>(
        &self,
        space: &Space,
        threads: u64,
        vectors: u64,
        target: &'a Target,
    ) -> Kernel<'a> {
        let axis = space.rank() - 1;
        let packed = (0..space.views.len()).all(|view| packs(space, view, axis));
        let mut kernel = Kernel::new(self.label, threads, target);
        for (view, name) in NAMES.into_iter().enumerate().take(space.views.len()) {
            let leading = if view < 2 { axis } else { 0 };
            let floats = Floats { space, view, leading, axis, packed };
            match view {
                0 => floats.output(&mut kernel, name),
                _ => floats.input(&mut kernel, name),
            }
        }
        kernel.flag("PACKED", packed);
        kernel.flag("LOGARITHM", self.label == "log_softmax");
        kernel.constant("VECTORS", vectors);
        kernel.params([("length", space.shape[axis]), ("eps", self.eps.to_bits().into())]);
        declare_segmented_reduction(&mut kernel.builder, "segment_merge", "Summary", "merge");
        kernel.define("centered", self.label == "layer_norm");
        kernel.include("rows/chunk.wgsl");
        if self.label.ends_with("_norm") {
            kernel.include("rows/norm.wgsl");
        }
        kernel.include(self.template);
        kernel
    }

    fn held(
        &self,
        recorder: &mut Recorder<'_>,
        space: &Space,
        vectors: u64,
    ) -> Result<(), DeviceError> {
        let axis = space.rank() - 1;
        let rows = space.count(0..axis);
        let segment_size = space.shape[axis].div_ceil(4 * vectors).next_power_of_two();
        let mut kernel = self.kernel(space, THREADS, vectors, recorder.target);
        kernel.params([("rows", rows), ("segment_bits", segment_size.ilog2().into())]);
        kernel.include("rows/held.wgsl");
        kernel.launch(
            recorder,
            rows.div_ceil(THREADS / segment_size),
            THREADS * vectors * VECTOR_WORK,
        )
    }

    fn in_parts<'a>(
        &self,
        space: &Space,
        parts: Parts,
        summaries: Binding,
        target: &'a Target,
    ) -> Kernel<'a> {
        let mut kernel = self.kernel(space, parts.threads, parts.vectors, target);
        kernel.builder.bind("summaries", "Summary", summaries, true);
        kernel.params([("parts", parts.count), ("chunks", parts.chunks)]);
        kernel.params([("part_chunks", parts.part_chunks)]);
        kernel.include("rows/part.wgsl");
        kernel
    }

    fn clustered(&self, recorder: &mut Recorder<'_>, space: &Space) -> Result<(), DeviceError> {
        let (target, axis) = (recorder.target, space.rank() - 1);
        let (rows, cluster) = (space.count(0..axis), u64::from(target.cluster));
        let parts = Parts::at_most(cluster, space.shape[axis], CLUSTER_THREADS, CLUSTER_VECTORS);
        let slots = parts.count.next_power_of_two();

        let size = SUMMARY_BYTES * rows * slots;
        let resource = recorder.scratch(size);
        let mut kernel = self.in_parts(space, parts, Binding { resource, offset: 0, size }, target);
        kernel.params([("rows", rows), ("slot_bits", slots.ilog2().into())]);
        kernel.define("CLUSTER", cluster);
        kernel.include("rows/clustered.wgsl");
        kernel.launch(recorder, (rows * slots).next_multiple_of(cluster), parts.work())?;
        recorder.release(resource);
        Ok(())
    }

    fn streamed(&self, recorder: &mut Recorder<'_>, space: &Space) -> Result<(), DeviceError> {
        let (target, axis) = (recorder.target, space.rank() - 1);
        let (rows, units) = (space.count(0..axis), compute_units(target));
        let threads = threads_up_to(STREAM_THREADS, SUMMARY_BYTES, target);
        let wanted = if rows >= WHOLE_ROWS_PER_UNIT * units { 1 } else { PARTS_PER_UNIT * units };
        let parts =
            Parts::at_most(wanted.div_ceil(rows), space.shape[axis], threads, STREAM_VECTORS);

        let whole = parts.count == 1;
        let size = SUMMARY_BYTES * if whole { 1 } else { rows * parts.count };
        let resource = recorder.scratch(size);
        let launches: &[u64] = if whole { &[SUMMARIZE | APPLY] } else { &[SUMMARIZE, APPLY] };
        for &phases in launches {
            let summaries = Binding { resource, offset: 0, size };
            let mut kernel = self.in_parts(space, parts, summaries, target);
            kernel.constant("SUMMARIZE", SUMMARIZE);
            kernel.constant("APPLY", APPLY);
            kernel.params([("phases", phases)]);
            kernel.include("rows/streamed.wgsl");
            kernel.launch(recorder, rows * parts.count, parts.work())?;
        }
        recorder.release(resource);
        Ok(())
    }
}
