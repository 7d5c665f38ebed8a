//! Pooling. A window is a box, so it is reduced along one axis at a time.

use registry_core::{Attr, MAX_INPUTS, Reducer};

use super::window::{
    AFTER, BEFORE, CHANNELS_LAST, DILATION, STRIDE, Window, output_order, spatial_rank,
};
use super::{Attribute, Call, Form, Op, Signature, Types, list};
use crate::layout::Shape;
use crate::program::{Offer, Term, Val};
use crate::{Number, Result, Type};

const WINDOW: Attribute = Attribute::bare("window");
const CEIL_MODE: Attribute = Attribute::new("ceil_mode", "false");
const BASE: Op = Op {
    sample: "1x8x16x16 window=2 stride=2",
    shape,
    form: Form::Normal(normal_form),
    ..Op::BASE
};

pub(super) const OPS: &[Op] = &[
    Op {
        name: "max_pool",
        summary: "The greatest in each `window` of `x [n, c, ..]`, which has 1 to 3 spatial axes. The window \
                  moves as in `conv`, and padding never wins. With `ceil_mode` the last window may reach \
                  past the padding, if it starts before it. `channels_last` is as for `conv`.",
        attributes: &[WINDOW, STRIDE, DILATION, BEFORE, AFTER, CEIL_MODE, CHANNELS_LAST],
        types: Types::Numbers,
        decompose: |call| {
            let window = window(call.signature)?;
            ordered(call, &pooled(call, &window, Reducer::Max, f64::NEG_INFINITY.into())?)
        },
        ..BASE
    },
    Op {
        name: "avg_pool",
        summary: "The mean of each window, likewise. With `count_padding`, the padding counts as zeros.",
        attributes: &[
            WINDOW,
            STRIDE,
            DILATION,
            BEFORE,
            AFTER,
            CEIL_MODE,
            Attribute::new("count_padding", "false"),
            CHANNELS_LAST,
        ],
        decompose: average,
        ..BASE
    },
];

fn window(signature: &Signature<'_>) -> Result<Window> {
    Window::new(signature, &signature.sizes("window", spatial_rank(signature)?, 1)?)
}

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let ([x], window) = (signature.data()?, window(signature)?);
    if signature.has("count_padding") {
        signature.flag("count_padding")?;
    }
    let sizes = [&x.shape[..2], &places(signature, &window)?].concat();
    let shape = output_order(signature, x.rank())?.iter().map(|&axis| sizes[axis]).collect();
    Ok(vec![Type { dtype: x.dtype, shape }])
}

fn places(signature: &Signature<'_>, window: &Window) -> Result<Shape> {
    window.places(signature, &signature.inputs[0].shape[2..], signature.flag("ceil_mode")?)
}

/// The op's output, from `pooled [n, c, ..]`.
fn ordered(call: &Call<'_>, pooled: &Val) -> Result<Vec<Val>> {
    Ok(vec![call.packed(&pooled.permute(&output_order(call.signature, pooled.rank())?))?])
}

fn normal_form(call: &Call<'_>) -> Result<Offer> {
    let window = window(call.signature)?;
    let mut attrs = window.attrs();
    attrs.push(("window", list(&window.taps)));
    attrs.extend(
        call.signature.attrs.iter().filter(|(_, value)| *value == Attr::Bool(true)).cloned(),
    );
    Ok(Offer { inputs: call.inputs.to_vec(), attrs, outputs: call.outputs.to_vec() })
}

/// Each window reduced, with `filler` as the padding. A sum is left in the widened dtype.
fn pooled(call: &Call<'_>, window: &Window, reducer: Reducer, filler: Number) -> Result<Val> {
    let ([x], places) = (call.first(), places(call.signature, window)?);
    let dtype = if reducer == Reducer::Sum { x.dtype.widened() } else { x.dtype };
    let mut shape = Shape::from_slice(x.shape());
    for (axis, extent) in shape[2..].iter_mut().enumerate() {
        let span = window.span(axis, places[axis]).unwrap_or(usize::MAX);
        *extent = span.max(*extent + window.before[axis]);
    }
    let padded = call.padded(x, &[&[0, 0], &window.before[..]].concat(), &shape, filler)?;
    (0..window.rank()).try_fold(padded, |x, axis| {
        let (windows, last) = (window.unfold(&x, axis, places[axis]), x.rank());
        if window.taps[axis] > MAX_INPUTS {
            let reduced =
                call.reduce(reducer, dtype, windows.shape(), &[last], call.load(&windows))?;
            return Ok(reduced.without_axes(&[last]));
        }
        // A few shifted views combine faster than as many short reductions.
        let tap = |tap| call.load(&windows.narrow(last, tap, 1).without_axes(&[last]));
        let combined = (1..window.taps[axis])
            .fold(tap(0), |so_far, next| so_far.binary(reducer.binary(), tap(next)));
        call.store(dtype, &windows.shape()[..last], combined)
    })
}

fn average(call: &Call<'_>) -> Result<Vec<Val>> {
    let (window, with_padding) = (window(call.signature)?, call.signature.flag("count_padding")?);
    let sums = pooled(call, &window, Reducer::Sum, Number::Int(0))?;
    let mut count = call.constant(sums.dtype, 1.0);
    for axis in 0..window.rank() {
        let (before, after) = (window.before[axis], window.after[axis]);
        let end = before + call.inputs[0].shape()[2 + axis];
        let counted = if with_padding { [0, end + after] } else { [before, end] };
        count = count
            * taps_within(call, &window, (axis, sums.shape()[2 + axis]), counted)?.cast(sums.dtype);
    }
    ordered(call, &call.store(call.outputs[0].dtype, sums.shape(), call.raw(&sums) / count)?)
}

/// How many taps of each of the `places` windows along `axis` lie in `low..high` of the padded input.
fn taps_within<'c>(
    call: &'c Call<'c>,
    window: &Window,
    (axis, places): (usize, usize),
    [low, high]: [usize; 2],
) -> Result<Term<'c>> {
    let taps = window.taps[axis];
    let span = window.span(axis, places).unwrap_or(usize::MAX);
    let dtype = Call::index_type(span.max(high));
    if low == 0 && span <= high {
        return Ok(call.scalar(dtype, taps));
    }
    let start = call.index(dtype, 0) * call.scalar(dtype, window.stride[axis]);
    let taps_below = |bound: usize| {
        let distance = call.scalar(dtype, bound) - start;
        let taps_before = (distance - 1.0) / distance.scalar(window.dilation[axis]) + 1.0;
        distance.gt(0.0).select(taps_before.min(distance.scalar(taps)), 0.0)
    };
    let counts = call.store(dtype, &[places], taps_below(high) - taps_below(low))?;
    Ok(call.raw(&(axis + 1..window.rank()).fold(counts, |counts, _| counts.insert_axis(1))))
}
