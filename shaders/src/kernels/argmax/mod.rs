//! `argmax`, over the space `[rows.., length]`, in one read.

use registry_core::{DType, DeviceError, OpSpec};

use super::floats::{Floats, bind_items, packs};
use super::kernel::Kernel;
use super::{MOST_TRIPS, compute_units, spec, threads_up_to};
use crate::codegen::{ELEMENT_WORK, THREADS, declare_segmented_reduction};
use crate::recorder::Recorder;
use crate::space::{Space, View};
use crate::{Binding, Resource, Target};

const X: usize = 0;
const OUT: usize = 1;

/// Vectors that an invocation has in flight.
const TURNS: u64 = 4;
/// The workgroup size for rows that would take one of the usual size several trips.
const LONG_THREADS: u64 = 1024;
/// Rows are split to make this many invocations to a compute unit.
const THREADS_PER_UNIT: u64 = 16 << 10;
/// A part is at least this many trips long, since it costs a second launch.
const LEAST_PART_TRIPS: u64 = 4;
/// With this many rows side by side in memory, each invocation takes a row of its own.
const LEAST_ADJACENT_ROWS: u64 = 16;

const CANDIDATE_BYTES: u64 = 8;

pub(crate) fn plan(recorder: &mut Recorder<'_>, op: &OpSpec) -> Result<(), DeviceError> {
    op.only_attrs(&["axis"])?;
    let ([x], out) = spec::operands(op)?;
    let axis = spec::axis(op, x.shape.len())?;
    let kept = [&x.shape[..axis], &x.shape[axis + 1..]].concat();
    spec::require(op, out.dtype == DType::I32 && out.shape == kept, "an `i32` for each row")?;

    let mut indices = View::of(Resource::Output(0), out);
    indices.strides.insert(axis, 0);
    let mut space = Space::new(&x.shape, vec![View::of(Resource::Input(0), x), indices]);
    space.move_axis(axis, kept.len());
    let axis = space.coalesce(0..kept.len());
    for space in spec::windows(op, space, axis..axis + 1, recorder.target)? {
        search(recorder, op, &space)?;
    }
    Ok(())
}

fn search(recorder: &mut Recorder<'_>, op: &OpSpec, space: &Space) -> Result<(), DeviceError> {
    let (target, axis) = (recorder.target, space.rank() - 1);
    let (rows, length) = (space.count(0..axis), space.shape[axis]);
    let step = |axis: usize| space.views[X].strides[axis].unsigned_abs();
    let adjacent = space.shape[axis - 1] >= LEAST_ADJACENT_ROWS && step(axis - 1) < step(axis);
    let covering = if adjacent { 1 } else { length.div_ceil(4 * TURNS).next_power_of_two() };
    let wanted = if covering > LONG_THREADS { LONG_THREADS } else { THREADS };
    let threads = threads_up_to(wanted, CANDIDATE_BYTES, target);
    let segment_size = covering.min(threads);

    let chunk = 4 * TURNS * segment_size;
    let filling = (compute_units(target) * THREADS_PER_UNIT).div_ceil(rows * segment_size);
    let most_parts = filling.min(target.window_bytes() / (rows * CANDIDATE_BYTES)).max(1);
    let part_length =
        length.div_ceil(most_parts).next_multiple_of(chunk).max(LEAST_PART_TRIPS * chunk);
    let part_length = part_length.min(MOST_TRIPS * chunk);
    let parts = length.div_ceil(part_length);
    let size = rows * parts * CANDIDATE_BYTES;
    if parts > 1 && size > target.window_bytes() {
        return spec::decline(op, "this many long rows");
    }
    let scratch = (parts > 1).then(|| recorder.scratch(size));
    let candidates = scratch.map(|resource| Binding { resource, offset: 0, size });

    let mut kernel = new_kernel("argmax", threads, segment_size, (rows, parts), target);
    let packed = packs(space, X, axis);
    Floats { space, view: X, leading: axis, axis, packed }.input(&mut kernel, "x");
    match candidates {
        Some(candidates) => {
            kernel.builder.bind("candidates", "Candidate", candidates, true);
            kernel.builder.declare(
                "fn report(row: u32, part: u32, best: Candidate) {
    candidates[row * p.parts + part] = best;
}",
            );
        }
        None => report_indices(&mut kernel, space),
    }
    kernel.flag("PACKED", packed);
    kernel.constant("TURNS", TURNS);
    kernel.params([("length", length), ("part_length", part_length)]);
    kernel.include("argmax/search.wgsl");
    let work = threads / segment_size * part_length.min(length) * ELEMENT_WORK;
    kernel.launch(recorder, rows.div_ceil(threads / segment_size) * parts, work)?;

    let Some(candidates) = candidates else { return Ok(()) };
    let segment_size = parts.next_power_of_two().min(THREADS);
    let mut kernel = new_kernel("argmax_of_parts", THREADS, segment_size, (rows, parts), target);
    kernel.builder.bind("candidates", "Candidate", candidates, false);
    report_indices(&mut kernel, space);
    kernel.include("argmax/parts.wgsl");
    let work = THREADS / segment_size * parts * 2 * ELEMENT_WORK;
    kernel.launch(recorder, rows.div_ceil(THREADS / segment_size), work)?;
    recorder.release(candidates.resource);
    Ok(())
}

fn new_kernel<'a>(
    label: &'static str,
    threads: u64,
    segment_size: u64,
    (rows, parts): (u64, u64),
    target: &'a Target,
) -> Kernel<'a> {
    let mut kernel = Kernel::new(label, threads, target);
    kernel.params([("segment_size", segment_size), ("rows", rows), ("parts", parts)]);
    declare_segmented_reduction(&mut kernel.builder, "segment_best", "Candidate", "better");
    kernel.include("argmax/candidate.wgsl");
    kernel
}

fn report_indices(kernel: &mut Kernel<'_>, space: &Space) {
    bind_items(kernel, "out", "i32", (space, OUT, space.rank() - 1), true);
    kernel.builder.declare(
        "fn report(row: u32, part: u32, best: Candidate) { out_data[out_start(row)] = best.y; }",
    );
}
