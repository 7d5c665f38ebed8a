//! `map`. In its space, view 0 is the output and the rest are the formula's arguments.

use registry_core::expr::Expr;
use registry_core::{DeviceError, OpSpec};

use super::transpose::Tiling;
use crate::Resource;
use crate::codegen::{Builder, Formula, Operand, THREADS, Walk, emit, lanes_for, to_bits};
use crate::recorder::Recorder;
use crate::space::{Space, View};

/// From this many elements an invocation takes two vectors, so that more loads are in flight.
const UNROLL_FROM: u64 = 1 << 21;

pub(super) fn plan(
    recorder: &mut Recorder<'_>,
    op: &OpSpec,
    expr: &Expr,
) -> Result<(), DeviceError> {
    let (output, target) = (&op.outputs[0], recorder.target);
    let mut formula = Formula::new(expr, &op.input_types(), target)?;
    if formula.dtype != output.dtype {
        return Err(DeviceError::Invalid(format!(
            "map: the expression is {} but the output is {}",
            formula.dtype, output.dtype
        )));
    }
    let mut space = Space::new(&output.shape, formula.views(op, output.shape.len())?);
    raise_apart_if_crowded(recorder, &mut formula, &space)?;
    space.views.insert(0, View::of(Resource::Output(0), output));
    space.coalesce(0..space.rank());
    space.for_each_window(
        |space| space.oversized(0..space.rank(), target),
        |mut space| {
            space.coalesce(0..space.rank());
            match Tiling::choose(&space, target) {
                Some(tiling) => tiling.launch(recorder, &formula, space),
                None => launch(recorder, &formula, &space),
            }
        },
    )
}

/// If the arguments and an output leave no binding for the fault flag, raises the formula's faults in
/// a pass that has no output.
pub(super) fn raise_apart_if_crowded(
    recorder: &mut Recorder<'_>,
    formula: &mut Formula,
    arguments: &Space,
) -> Result<(), DeviceError> {
    let target = recorder.target;
    let buffers = arguments.views.iter().filter(|view| view.resource.is_some()).count();
    if !formula.raises || buffers + 2 <= target.max_bindings as usize {
        return Ok(());
    }
    let mut space = arguments.clone();
    space.coalesce(0..space.rank());
    space.for_each_window(
        |space| space.oversized(0..space.rank(), target),
        |space| {
            let mut builder = Builder::new("require", target);
            let walk = Walk::new("all", &space, 0..space.rank(), 1);
            let cursor = walk.at(&mut builder, &format!("group * {THREADS}u + thread"));
            let mut arguments = Vec::new();
            for (index, view) in space.views.iter().enumerate() {
                let input =
                    walk.bind(&mut builder, format!("in{index}"), (view, &space.shape), false);
                arguments.push(cursor.load(&mut builder, &input, &input.origin));
            }
            formula.declare(&mut builder)?;
            builder.local(formula.call(&arguments, 0, "true"));
            builder.launch(recorder, walk.count.div_ceil(THREADS), THREADS * formula.work())
        },
    )?;
    formula.raises = false;
    Ok(())
}

/// Binds the output, and then each argument for the walk that `walk_of` gives its view's number.
pub(super) fn bind<'a>(
    builder: &mut Builder<'_>,
    space: &Space,
    walk_of: impl Fn(usize) -> &'a Walk,
) -> (Operand, Vec<Operand>) {
    let output = walk_of(0).bind(builder, "out", (&space.views[0], &space.shape), true);
    let inputs = space.views.iter().enumerate().skip(1).map(|(index, view)| {
        if view.resource == output.view.resource {
            output.clone()
        } else {
            walk_of(index).bind(builder, format!("in{index}"), (view, &space.shape), false)
        }
    });
    let inputs = inputs.collect();
    (output, inputs)
}

fn launch(
    recorder: &mut Recorder<'_>,
    formula: &Formula,
    space: &Space,
) -> Result<(), DeviceError> {
    let mut builder = Builder::new("map", recorder.target);
    let mut walk = Walk::new("all", space, 0..space.rank(), lanes_for(&space.views));
    if !walk.access(&space.views[0], &space.shape).is_vector() {
        walk = Walk::new("all", space, 0..space.rank(), 1);
    }
    let (output, inputs) = bind(&mut builder, space, |_| &walk);
    formula.declare(&mut builder)?;

    let unroll = if walk.count >= UNROLL_FROM { 2 } else { 1 };
    let mut loaded = Vec::new();
    for turn in 0..unroll {
        let index = builder.local(format_args!(
            "((group * {unroll}u + {turn}u) * {THREADS}u + thread) * {}u",
            walk.lanes
        ));
        let cursor = walk.at(&mut builder, &index);
        let arguments: Vec<_> =
            inputs.iter().map(|input| cursor.load(&mut builder, input, &input.origin)).collect();
        loaded.push((index, cursor, arguments));
    }
    let end = walk.end(&mut builder);
    // Evaluating before any branch keeps a compiler from sinking the later loads into theirs.
    let mut results = Vec::new();
    for (index, cursor, arguments) in &loaded {
        let lanes = (0..walk.lanes).map(|lane| {
            let live = format!("({index} + {lane}u < {end})");
            builder.local(to_bits(formula.dtype, &formula.call(arguments, lane, &live)))
        });
        results.push((index, cursor, lanes.collect::<Vec<_>>()));
    }
    for (index, cursor, bits) in results {
        emit!(builder, "if {index} < {end} {{");
        cursor.store(&mut builder, &output, &output.origin, &bits);
        emit!(builder, "}}");
    }
    let work = THREADS * unroll * walk.lanes as u64 * formula.work();
    builder.launch(recorder, walk.steps().div_ceil(THREADS * unroll), work)
}
