//! `reduce`. In its space the kept axes come first, view 0 is the output, and the rest are the
//! formula's arguments.
//!
//! Totals combine in a tree that depends only on the layout and the device, never on timing.

use registry_core::expr::{Binary, Expr};
use registry_core::{DType, DeviceError, OpSpec, Reducer};

use super::map::raise_apart_if_crowded;
use super::reduce_shape::{Direction, Shape, arrange};
use crate::Resource;
use crate::codegen::{
    Builder, Formula, THREADS, Walk, binary, cast, declare_segmented_reduction, emit, from_bits,
    to_bits, value_type,
};
use crate::recorder::Recorder;
use crate::space::{Space, View};

pub(super) fn plan(
    recorder: &mut Recorder<'_>,
    op: &OpSpec,
    expr: &Expr,
    reducer: Reducer,
    axes: usize,
) -> Result<(), DeviceError> {
    let shape = &op.inputs[0].shape;
    let mut formula = Formula::new(expr, &op.input_types(), recorder.target)?;
    if formula.dtype.size() < 4 {
        return Err(DeviceError::Invalid(format!("reduce can't combine {}", formula.dtype)));
    }
    let mut space = Space::new(shape, formula.views(op, shape.len())?);
    raise_apart_if_crowded(recorder, &mut formula, &space)?;
    let mut output = View::of(Resource::Output(0), &op.outputs[0]);
    output.strides.resize(shape.len(), 0);
    space.views.insert(0, output);
    Reduction { formula: &formula, reducer }.record(recorder, space, shape.len() - axes)
}

struct Reduction<'a> {
    formula: &'a Formula,
    reducer: Reducer,
}

impl Reduction<'_> {
    fn record(
        &self,
        recorder: &mut Recorder<'_>,
        mut space: Space,
        kept: usize,
    ) -> Result<(), DeviceError> {
        let target = recorder.target;
        let (direction, kept) = arrange(&mut space, kept);
        let outputs = space.count(0..kept);
        let room = target.window_bytes() / self.formula.dtype.size() as u64;

        let mut cut = space.oversized(0..space.rank(), target);
        if cut.is_none() {
            let shape = Shape::choose(&space, kept, direction, target);
            if shape.parts == 1 {
                let output = (&space.views[0], &space.shape[..]);
                return self.launch(recorder, &space, kept, shape, output);
            }
            if Partials::len(outputs, shape.parts, direction) <= room {
                let partials = self.partials(recorder, &space, kept, shape.parts, direction);
                let output = (&partials.0.views[1], &partials.0.shape[..]);
                self.launch(recorder, &space, kept, shape, output)?;
                return self.combine(recorder, partials);
            }
            cut = space.outermost(0..space.rank());
        }
        // The totals of two halves must fit one binding, or combining them would be cut again.
        let crowded = Partials::len(outputs, 2, Direction::Columns) > room;
        let axis = match cut {
            Some(axis) if axis < kept || !crowded => axis,
            _ => space.outermost(0..kept).unwrap_or_default(),
        };
        if axis < kept {
            let halves = space.halves(axis);
            return halves.into_iter().try_for_each(|half| self.record(recorder, half, kept));
        }
        let partials = self.partials(recorder, &space, kept, 2, Direction::Columns);
        for (part, mut half) in space.halves(axis).into_iter().enumerate() {
            let mut output = partials.0.views[1].clone();
            output.offset = part as i64 * std::mem::take(&mut output.strides[kept]);
            output.strides.resize(space.rank(), 0);
            half.views[0] = output;
            self.record(recorder, half, kept)?;
        }
        self.combine(recorder, partials)
    }

    fn partials(
        &self,
        recorder: &mut Recorder<'_>,
        space: &Space,
        kept: usize,
        parts: u64,
        direction: Direction,
    ) -> Partials {
        let dtype = self.formula.dtype;
        let outputs = space.count(0..kept);
        let scratch =
            recorder.scratch(Partials::len(outputs, parts, direction) * dtype.size() as u64);
        let (mut step, part_step) = match direction {
            Direction::Rows => (parts.next_multiple_of(8), 1),
            Direction::Columns => (1, outputs.next_multiple_of(8)),
        };
        let mut strides = vec![part_step as i64; kept + 1];
        for axis in (0..kept).rev() {
            strides[axis] = step as i64;
            step *= space.shape[axis];
        }
        let mut output = space.views[0].clone();
        output.strides.truncate(kept);
        output.strides.push(0);
        let totals = View { resource: Some(scratch), dtype, offset: 0, strides };
        let shape = [&space.shape[..kept], &[parts]].concat();
        Partials(Space { shape, views: vec![output, totals] }, scratch)
    }

    fn combine(&self, recorder: &mut Recorder<'_>, partials: Partials) -> Result<(), DeviceError> {
        let Partials(space, scratch) = partials;
        let formula = Formula::identity(self.formula.dtype);
        let kept = space.rank() - 1;
        Reduction { formula: &formula, reducer: self.reducer }.record(recorder, space, kept)?;
        recorder.release(scratch);
        Ok(())
    }

    /// One pass. The axis of `output` after the kept ones counts the parts.
    fn launch(
        &self,
        recorder: &mut Recorder<'_>,
        space: &Space,
        kept: usize,
        shape: Shape,
        output: (&View, &[u64]),
    ) -> Result<(), DeviceError> {
        let dtype = self.formula.dtype;
        let along_rows = shape.direction == Direction::Rows;
        let label = if along_rows { "reduce_rows" } else { "reduce_columns" };
        let mut builder = Builder::new(label, recorder.target);
        let outer = Walk::new("kept", space, 0..kept, shape.kept_lanes);
        let inner = Walk::new("reduced", space, kept..space.rank(), shape.reduced_lanes);
        let laned = if along_rows { &inner } else { &outer };
        let output = outer.bind(&mut builder, "out", output, true);
        let inputs: Vec<_> = (space.views.iter().enumerate().skip(1))
            .map(|(i, view)| {
                laned.bind(&mut builder, format!("in{i}"), (view, &space.shape), false)
            })
            .collect();
        self.declare(&mut builder)?;

        locate(&mut builder, shape);
        let (outputs, length) = (outer.end(&mut builder), inner.end(&mut builder));
        let place = outer.at(&mut builder, "slot");
        let neutral = neutral(&mut builder, self.reducer, dtype);
        emit!(builder, "let neutral = {neutral};");
        for lane in 0..outer.lanes {
            emit!(builder, "var total{lane} = neutral;");
        }
        emit!(builder, "let end = min((part + 1u) * p.span, {length});");
        emit!(builder, "let pace = p.segment_size * {}u;", inner.lanes);
        emit!(builder, "let begin = part * p.span + member * {}u;", inner.lanes);
        emit!(builder, "for (var at = begin; at < end; at += pace * {}u) {{", shape.unroll);
        let mut loaded = Vec::new();
        for turn in 0..shape.unroll {
            let index = builder.local(format_args!("at + pace * {turn}u"));
            let point = inner.at(&mut builder, &index);
            let (fixed, laned) = if along_rows { (&place, &point) } else { (&point, &place) };
            let arguments = inputs.iter().map(|input| {
                let base = fixed.position(&mut builder, input, &input.origin);
                laned.load(&mut builder, input, &base)
            });
            loaded.push((index, arguments.collect::<Vec<_>>()));
        }
        let mut terms = vec![Vec::new(); outer.lanes];
        for (index, arguments) in &loaded {
            for lane in 0..laned.lanes {
                let (kept_lane, reduced_lane) = if along_rows { (0, lane) } else { (lane, 0) };
                let inside = format!("({index} + {reduced_lane}u < end)");
                let live = format!("{inside} & (slot + {kept_lane}u < {outputs})");
                let value = self.formula.call(arguments, lane, &live);
                terms[kept_lane]
                    .push(builder.local(format_args!("select(neutral, {value}, {inside})")));
            }
        }
        for (lane, terms) in terms.iter().enumerate() {
            emit!(builder, "total{lane} = combine(total{lane}, {});", tree(terms));
        }
        emit!(builder, "}}");

        let totals = segment_totals(&mut builder, shape, dtype);
        emit!(builder, "if (member == 0u) & (slot < {outputs}) {{");
        let stored = output.view.dtype;
        let bits: Vec<_> = totals
            .iter()
            .map(|total| builder.local(to_bits(stored, &cast(dtype, stored, total))))
            .collect();
        let base = format!("{} + part * {}", output.origin, output.stride(&mut builder, kept));
        place.store(&mut builder, &output, &base, &bits);
        emit!(builder, "}}");
        let elements = shape.span * THREADS / shape.segment_size * outer.lanes as u64;
        builder.launch(recorder, shape.blocks * shape.parts, elements * self.formula.work())
    }

    /// Declares `evaluate` and `combine`.
    fn declare(&self, builder: &mut Builder<'_>) -> Result<(), DeviceError> {
        let op = match self.reducer {
            Reducer::Sum => Binary::Add,
            Reducer::Product => Binary::Mul,
            Reducer::Max => Binary::Max,
            Reducer::Min => Binary::Min,
        };
        let kind = value_type(self.formula.dtype);
        let combined = binary(op, self.formula.dtype, "a", "b")?;
        builder.declare(format_args!(
            "fn combine(a: {kind}, b: {kind}) -> {kind} {{ return {combined}; }}"
        ));
        self.formula.declare(builder)
    }
}

/// The reduction of several totals for each output, which wait in a scratch buffer as view 1.
struct Partials(Space, Resource);

impl Partials {
    /// Elements in the buffer. Its rows are padded so that they can be read as vectors.
    fn len(outputs: u64, parts: u64, direction: Direction) -> u64 {
        match direction {
            Direction::Rows => outputs.saturating_mul(parts.next_multiple_of(8)),
            Direction::Columns => parts.saturating_mul(outputs.next_multiple_of(8)),
        }
    }
}

/// Defines `part`, `slot`, the invocation's first output, and `member`, its place in its segment.
fn locate(builder: &mut Builder<'_>, shape: Shape) {
    let width = THREADS / shape.segment_size;
    builder.param("segment_size", shape.segment_size);
    builder.param("width", width);
    builder.param("span", shape.span);
    builder.param("blocks", shape.blocks);
    let (fast, slow, run) = match shape.direction {
        Direction::Rows => ("member", "seat", shape.segment_size),
        Direction::Columns => ("seat", "member", width),
    };
    let shift = builder.param("shift", run.ilog2().into());
    emit!(builder, "let {slow} = thread >> {shift};");
    emit!(builder, "let {fast} = thread - ({slow} << {shift});");
    emit!(builder, "let part = group / p.blocks;");
    emit!(
        builder,
        "let slot = ((group - part * p.blocks) * p.width + seat) * {}u;",
        shape.kept_lanes
    );
}

/// Combines each lane's total across the segment, four lanes to a barrier.
fn segment_totals(builder: &mut Builder<'_>, shape: Shape, dtype: DType) -> Vec<String> {
    let kind = value_type(dtype);
    let segment_size = match shape.direction {
        Direction::Rows => "thread, 1u, p.segment_size".into(),
        Direction::Columns => format!("thread, p.width, {THREADS}u"),
    };
    if shape.kept_lanes == 1 {
        declare_segmented_reduction(builder, "segment_total", kind, "combine");
        return vec![builder.local(format_args!("segment_total(total0, {segment_size})"))];
    }
    let (kind, components) = (format!("vec4<{kind}>"), ["x", "y", "z", "w"]);
    let combined = components.map(|c| format!("combine(a.{c}, b.{c})")).join(", ");
    builder.declare(format_args!(
        "fn combine4(a: {kind}, b: {kind}) -> {kind} {{ return vec4({combined}); }}"
    ));
    declare_segmented_reduction(builder, "segment_total", &kind, "combine4");
    let mut totals = Vec::new();
    for first in (0..shape.kept_lanes).step_by(4) {
        let lanes = [0, 1, 2, 3].map(|lane| format!("total{}", first + lane)).join(", ");
        let total = builder.local(format_args!("segment_total(vec4({lanes}), {segment_size})"));
        totals.extend(components.map(|c| format!("{total}.{c}")));
    }
    totals
}

/// The value that leaves a total unchanged. It is a parameter because WGSL has no infinite constant.
fn neutral(builder: &mut Builder<'_>, reducer: Reducer, dtype: DType) -> String {
    let float = |value: f32| match dtype {
        DType::F32 => value.to_bits().into(),
        _ => f64::from(value).to_bits(),
    };
    let sign = 1 << (dtype.size() * 8 - 1);
    let bits = match reducer {
        Reducer::Sum => 0,
        Reducer::Product if dtype.is_float() => float(1.0),
        Reducer::Max if dtype.is_float() => float(f32::NEG_INFINITY),
        Reducer::Min if dtype.is_float() => float(f32::INFINITY),
        Reducer::Product => 1,
        Reducer::Max if dtype == DType::U32 => 0,
        Reducer::Min if dtype == DType::U32 => u64::MAX,
        Reducer::Max => sign,
        Reducer::Min => sign - 1,
    };
    let bits = match dtype.size() {
        8 => builder.wide_param("neutral", bits),
        _ => builder.param("neutral", bits),
    };
    from_bits(dtype, &bits)
}

fn tree(terms: &[String]) -> String {
    match terms {
        [term] => term.clone(),
        _ => {
            let (left, right) = terms.split_at(terms.len() / 2);
            format!("combine({}, {})", tree(left), tree(right))
        }
    }
}
