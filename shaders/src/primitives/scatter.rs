//! `update` at indices, with the same result on every run.
//!
//! The entries are sorted by index and then by position, which makes each index a run. To set, the
//! last entry of a run is written. To add, an invocation sums its run as far as the end of a block
//! and adds that to the target. A run that goes on into later blocks leaves a carry in each, and the
//! carries are the entries of the next level. So no invocation does more than a block's work, however
//! the indices repeat.
//!
//! The space is laid out as in [`indirect`](super::indirect). Axis 1 counts the entries, and the
//! axes after it the *columns*.

use registry_core::{DeviceError, Faults, OpSpec, UpdateMode};

use super::indirect::{DESTINATION, Rule, SOURCE, indices_along, sum_bits};
use crate::codegen::{Builder, ELEMENT_WORK, THREADS, Walk, bits_type, emit, from_bits, to_bits};
use crate::recorder::Recorder;
use crate::space::{Space, View};
use crate::{Binding, Resource};

const ENTRIES: usize = 1;
/// Entries are sorted in batches, so that time grows in proportion. Each batch rounds its target a
/// few times, so the batches grow from the first size to the second to keep their number down.
const BATCH_SIZES: [u64; 2] = [1 << 20, 1 << 24];
const FEW_BATCHES: u64 = 16;
/// Entries that a workgroup sorts in its own memory.
const TILE: u64 = 2 * THREADS;
/// The most entries that one invocation sums.
const BLOCK: u64 = 64;
/// An entry is its coordinate and its position, a word each.
const ENTRY_BYTES: u64 = 8;
/// The work of any pass for one entry.
const ENTRY_WORK: u64 = 8 * ELEMENT_WORK;

pub(super) fn plan(
    recorder: &mut Recorder<'_>,
    op: &OpSpec,
    mode: UpdateMode,
    axis: usize,
) -> Result<(), DeviceError> {
    let (values, output, target) = (&op.inputs[1], &op.outputs[0], recorder.target);
    let mut destination = View::of(Resource::Output(0), output);
    let stride = std::mem::take(&mut destination.strides[axis]);
    let mut space =
        Space::new(&values.shape, vec![destination, View::of(Resource::Input(1), values)]);
    let rule = Rule { limit: output.shape[axis] as u64, start: None };
    rule.add_to(&mut space, 0, indices_along(op, 2, axis), DESTINATION, stride);
    space.move_axis(axis + 1, ENTRIES);
    space.coalesce(ENTRIES + 1..space.rank());

    let wanted = (space.shape[ENTRIES] / FEW_BATCHES).next_power_of_two();
    let batch = wanted
        .clamp(BATCH_SIZES[0], BATCH_SIZES[1])
        .min(1 << (target.window_bytes() / ENTRY_BYTES).ilog2());
    let cut = |space: &Space| {
        let walked = ENTRIES..space.rank();
        if space.shape[ENTRIES] > batch {
            Some(ENTRIES)
        } else if space.count(walked.clone()) > target.window_bytes() {
            // Broadcast values can be this many, and their carries would not fit a binding.
            space.outermost(walked)
        } else {
            space.oversized(walked, target)
        }
    };
    space.for_each_window(cut, |space| {
        let sorted = sort(recorder, &space, rule)?;
        match mode {
            UpdateMode::Set => set(recorder, &space, sorted)?,
            UpdateMode::Add => add(recorder, &space, sorted)?,
        }
        recorder.release(sorted.resource);
        Ok(())
    })
}

fn scratch(recorder: &mut Recorder<'_>, bytes: u64) -> Binding {
    Binding { resource: recorder.scratch(bytes), offset: 0, size: bytes }
}

/// A bitonic sort. Entries that this window doesn't write go last, with the padding.
fn sort(recorder: &mut Recorder<'_>, space: &Space, rule: Rule) -> Result<Binding, DeviceError> {
    let length = space.shape[ENTRIES].next_power_of_two().max(2);
    let sorted = scratch(recorder, length * ENTRY_BYTES);
    let groups = length.div_ceil(TILE);
    let start = |label, run: u64| {
        let mut builder = Builder::new(label, recorder.target);
        builder.bind("entries", "vec2<u32>", sorted, true);
        builder.param("length", length);
        builder.param("run", run);
        builder.declare(include_str!("../wgsl/sort.wgsl"));
        builder
    };

    let mut builder = start("sort_tiles", length.min(TILE));
    let walk = Walk::new("entry", space, ENTRIES..ENTRIES + 1, 1);
    let indices = walk.bind(&mut builder, "indices", (&space.views[2], &space.shape), false);
    builder.bind_faults();
    let end = walk.end(&mut builder);
    for half in [0, THREADS] {
        let position = builder.local(format_args!("group * {TILE}u + {half}u + thread"));
        let bits = walk.at(&mut builder, &position).load(&mut builder, &indices, &indices.origin);
        let (in_range, coordinate) = rule.resolve(&mut builder, space, 0, &bits[0]);
        emit!(builder, "if !{in_range} {{ raise({}u); }}", Faults::INDEX_OUT_OF_RANGE.0);
        let key = format!("select(0xffffffffu, {coordinate}, {position} < {end})");
        emit!(builder, "tile[{half}u + thread] = vec2({position}, {key});");
    }
    emit!(builder, "sort_tile(group, thread, 2u);");
    let mut passes = vec![builder];

    for run in (TILE.ilog2() + 1..=length.ilog2()).map(|power| 1 << power) {
        for power in (TILE.ilog2()..u64::ilog2(run)).rev() {
            let mut builder = start("sort_across_tiles", run);
            let gap = builder.param("gap", 1 << power);
            emit!(builder, "order_across_tiles(group * {THREADS}u + thread, {gap});");
            passes.push(builder);
        }
        let mut builder = start("sort_within_tiles", run);
        emit!(builder, "load_tile(group, thread);");
        emit!(builder, "sort_tile(group, thread, p.run);");
        passes.push(builder);
    }
    passes
        .into_iter()
        .try_for_each(|builder| builder.launch(recorder, groups, TILE * ENTRY_WORK))?;
    Ok(sorted)
}

/// Gives an invocation to each column of each of `count` entries, as `entry` and `column`.
fn locate(builder: &mut Builder<'_>, space: &Space, sorted: Binding, count: u64) -> Walk {
    let columns = Walk::new("column", space, ENTRIES + 1..space.rank(), 1);
    builder.bind("entries", "vec2<u32>", sorted, false);
    builder.param("count", count);
    let width = columns.end(builder);
    emit!(builder, "let entry = (group * {THREADS}u + thread) / {width};");
    emit!(builder, "let column = group * {THREADS}u + thread - entry * {width};");
    emit!(builder, "if entry >= p.count {{ return; }}");
    columns
}

fn set(recorder: &mut Recorder<'_>, space: &Space, sorted: Binding) -> Result<(), DeviceError> {
    let mut builder = Builder::new("scatter_set", recorder.target);
    let count = space.shape[ENTRIES];
    let columns = locate(&mut builder, space, sorted, count);
    let output = columns.bind(&mut builder, "out", (&space.views[DESTINATION], &space.shape), true);
    let values = columns.bind(&mut builder, "values", (&space.views[SOURCE], &space.shape), false);
    emit!(builder, "let own = entries[entry];");
    emit!(builder, "if own.y == 0xffffffffu {{ return; }}");
    emit!(builder, "if entry + 1u < p.count && entries[entry + 1u].y == own.y {{ return; }}");
    let cursor = columns.at(&mut builder, "column");
    let base = format!("{} + own.x * {}", values.origin, values.stride(&mut builder, ENTRIES));
    let bits = cursor.load(&mut builder, &values, &base);
    let base = format!("{} + own.y * {}", output.origin, output.stride(&mut builder, 0));
    cursor.store(&mut builder, &output, &base, &bits);
    builder.launch(recorder, (count * columns.count).div_ceil(THREADS), THREADS * ENTRY_WORK)
}

fn add(recorder: &mut Recorder<'_>, space: &Space, sorted: Binding) -> Result<(), DeviceError> {
    let dtype = space.views[DESTINATION].dtype;
    let kind = bits_type(dtype);
    let (mut count, mut pitch, mut back) = (space.shape[ENTRIES], 1, 0);
    let mut carried: Option<Binding> = None;
    loop {
        let mut builder = Builder::new("scatter_add", recorder.target);
        let columns = locate(&mut builder, space, sorted, count);
        let view = |index: usize| (&space.views[index], &space.shape[..]);
        let output = columns.bind(&mut builder, "out", view(DESTINATION), true);
        // Carries are for the blocks after the first, but a binding can't be empty.
        let blocks = count.div_ceil(BLOCK);
        let rows = if blocks > 1 { blocks * columns.count } else { 1 };
        let carries = scratch(recorder, rows * dtype.size() as u64);
        builder.bind("carries", kind, carries, true);
        builder.param("pitch", pitch);
        builder.param("back", back);
        builder.declare(include_str!("../wgsl/runs.wgsl"));

        emit!(builder, "let key = key_of(entry);");
        emit!(builder, "if key == 0xffffffffu {{ return; }}");
        emit!(builder, "let continues = entry > 0u && key_of(entry - 1u) == key;");
        emit!(builder, "if continues && entry % {BLOCK}u != 0u {{ return; }}");
        let cursor = columns.at(&mut builder, "column");
        let width = columns.end(&mut builder);
        emit!(builder, "let end = min((entry / {BLOCK}u + 1u) * {BLOCK}u, p.count);");
        emit!(builder, "var total = {};", output.zero());
        if dtype.is_float() {
            emit!(builder, "var rest = {};", from_bits(dtype, "total"));
        }
        emit!(builder, "for (var at = entry; at < end && key_of(at) == key; at++) {{");
        let term = if let Some(carried) = carried {
            builder.bind("carried", kind, carried, false);
            builder.local(format_args!("carried[at * {width} + column]"))
        } else {
            let values = columns.bind(&mut builder, "values", view(SOURCE), false);
            let stride = values.stride(&mut builder, ENTRIES);
            let base = format!("{} + entries[at].x * {stride}", values.origin);
            cursor.load(&mut builder, &values, &base).remove(0)
        };
        let mut sum = sum_bits(dtype, "total", &term);
        if dtype.is_float() {
            let [total, term] = ["total", &term].map(|bits| from_bits(dtype, bits));
            emit!(builder, "let next = add_compensated_{dtype}(vec2({total}, rest), {term});");
            emit!(builder, "rest = next.y;");
            sum = to_bits(dtype, "next.x");
        }
        emit!(builder, "total = select({sum}, {term}, at == entry);");
        emit!(builder, "}}");
        emit!(builder, "if continues {{");
        emit!(builder, "carries[entry / {BLOCK}u * {width} + column] = total; return; }}");
        let base = format!("{} + key * {}", output.origin, output.stride(&mut builder, 0));
        let old = cursor.load(&mut builder, &output, &base);
        cursor.store(&mut builder, &output, &base, &[sum_bits(dtype, &old[0], "total")]);
        builder.launch(
            recorder,
            (count * columns.count).div_ceil(THREADS),
            THREADS * ENTRY_WORK,
        )?;

        if let Some(spent) = carried.replace(carries) {
            recorder.release(spent.resource);
        }
        if blocks == 1 {
            recorder.release(carries.resource);
            return Ok(());
        }
        (count, pitch, back) = (blocks, pitch * BLOCK, back + pitch);
    }
}
