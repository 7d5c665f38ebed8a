//! Transposed convolution. Its decomposition is col2im: a matrix product gives what each input element
//! sends through each tap, and each output element gathers and sums what reaches it.

use registry_core::Attr;

use super::conv::{GROUPS, MAX_UNFOLDED, bias, expect_kernel, in_pieces};
use super::matmul::product;
use super::window::{AFTER, BEFORE, DILATION, STRIDE, Window};
use super::{Attribute, Call, Form, Op, Signature, list};
use crate::layout::Shape;
use crate::program::{Offer, Val};
use crate::{Result, Type};

pub(super) const OPS: &[Op] = &[Op {
    name: "conv_transpose",
    summary: "The transpose of `conv`, for `x [n, c, ..]` and `weight [c, out / groups, ..]`. `before` and \
              `after` are cut from each spatial axis of the result, and `output_padding` is added to its end.",
    inputs: &["x", "weight", "bias?"],
    attributes: &[STRIDE, DILATION, GROUPS, BEFORE, AFTER, Attribute::new("output_padding", "0")],
    sample: "1x8x16x16 8x8x3x3 stride=2",
    shape,
    form: Form::Normal(normal_form),
    decompose,
    ..Op::BASE
}];

fn window(signature: &Signature<'_>) -> Result<Window> {
    Window::new(signature, &signature.inputs[1].shape[2..])
}

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let dtype = signature.shared_dtype(signature.inputs)?;
    expect_kernel(signature)?;
    let (x, weight) = (&signature.inputs[0].shape, &signature.inputs[1].shape);
    let (window, groups) = (window(signature)?, signature.at_least("groups", 1)?);
    if weight[0] != x[1] || !x[1].is_multiple_of(groups) {
        return Err(signature.shape_error(format!(
            "the channels of x {x:?} don't suit weight {weight:?} in {groups} groups"
        )));
    }
    let extra = signature.sizes("output_padding", window.rank(), 0)?;
    let extent = |axis: usize| {
        let whole = window.span(axis, x[2 + axis])?.checked_add(extra[axis])?;
        whole.checked_sub(window.before[axis])?.checked_sub(window.after[axis])
    };
    let Some(mut shape) = (0..window.rank()).map(extent).collect::<Option<Shape>>() else {
        let (before, after) = (&window.before, &window.after);
        return Err(signature.shape_error(format!(
            "x {x:?} and weight {weight:?} leave no result after cutting {before:?} and {after:?}"
        )));
    };
    shape.insert_from_slice(0, &[x[0], weight[1].saturating_mul(groups)]);
    if let Some(bias) = signature.inputs.get(2) {
        signature.expect_shape("bias", bias, &shape[1..2])?;
    }
    Ok(vec![Type { dtype, shape }])
}

fn normal_form(call: &Call<'_>) -> Result<Offer> {
    let (signature, window) = (call.signature, window(call.signature)?);
    let mut attrs = window.attrs();
    attrs.push(("groups", Attr::Int(signature.int("groups")?)));
    attrs.push(("output_padding", list(&signature.sizes("output_padding", window.rank(), 0)?)));
    let mut offer =
        Offer { inputs: call.inputs[..2].to_vec(), attrs, outputs: call.outputs.to_vec() };
    if let Some(bias) = bias(call, call.shape())? {
        offer.attach("bias", bias);
    }
    Ok(offer)
}

fn decompose(call: &Call<'_>) -> Result<Vec<Val>> {
    let ([x, weight], window) = (call.first(), window(call.signature)?);
    let (wide, groups) = (x.dtype.widened(), call.signature.at_least("groups", 1)?);
    let (filters, channels) = (call.shape()[1], x.shape()[1] / groups);
    let sums = if x.is_empty() {
        call.zeros(wide, call.shape())?
    } else {
        let (pixels, taps): (usize, usize) =
            (x.shape()[2..].iter().product(), window.taps.iter().product());
        let sent = call.count(&[taps, pixels])?;
        let sources = sources(call, &window, sent)?;
        let weight =
            call.reshape(&call.cast(weight, wide)?, &[groups, channels, filters / groups * taps])?;
        let stored_per_image = call.count(&[filters, sent.max(sources.len())])?;
        let most = (MAX_UNFOLDED / stored_per_image).max(1) * (x.len() / x.shape()[0]);
        in_pieces(call, x, &[0], most, &|x| {
            let images = x.shape()[0];
            let x = call.reshape(&call.cast(x, wide)?, &[images, groups, channels, pixels])?;
            let columns = product(call, &weight.transposed(), &x, false)?;
            let columns = call.reshape(&columns, &[images * filters, sent])?;
            let arrived = call.gather(&columns, &call.reshape(&sources, &[sources.len()])?, 1)?;
            let arrived =
                call.reshape(&arrived, &[&[images * filters], sources.shape()].concat())?;
            let term = call.raw(&sources).ge(0.0).select(call.raw(&arrived), 0.0);
            let sums = call.sum(arrived.shape(), &[1], term)?;
            call.reshape(&sums, &[&[images], &call.shape()[1..]].concat())
        })?
    };
    match bias(call, call.shape())? {
        Some(bias) => call.finish(call.raw(&sums) + call.load(&bias)),
        None => Ok(vec![call.cast(&sums, x.dtype)?]),
    }
}

/// `[arrivals, output elements]`: where each output element's terms lie among the `sent` products
/// `[taps.., pixels..]` of its channel, or -1 where it has fewer terms than others.
fn sources(call: &Call<'_>, window: &Window, sent: usize) -> Result<Val> {
    let (rank, input, output) = (window.rank(), &call.inputs[0].shape()[2..], &call.shape()[2..]);
    // Without dilation, only every `stride`th tap can reach one element.
    let period = |axis: usize| if window.dilation[axis] == 1 { window.stride[axis] } else { 1 };
    let arrivals = (0..rank).map(|axis| window.taps[axis].div_ceil(period(axis)));
    let shape: Shape = arrivals.chain(output.iter().copied()).collect();
    let reach =
        |axis: usize| (output[axis] + window.before[axis]).saturating_add(window.after[axis]);
    let dtype = Call::index_type((0..rank).map(reach).fold(sent, usize::max));
    let number = |value: usize| call.constant(dtype, value);

    let (mut taps, mut pixels, mut exists) = (number(0), number(0), number(0).eq(0.0));
    for (axis, &extent) in input.iter().enumerate() {
        let (stride, extent) = (number(window.stride[axis]), call.scalar(dtype, extent));
        let place = call.index(dtype, rank + axis) + number(window.before[axis]);
        let tap = place % number(period(axis)) + call.index(dtype, axis) * number(period(axis));
        let start = place - tap * number(window.dilation[axis]);
        let (pixel, tap_count) = (start / stride, number(window.taps[axis]));
        exists = exists
            & tap.lt(tap_count)
            & start.ge(0.0)
            & (pixel * stride).eq(start)
            & pixel.lt(extent);
        (taps, pixels) = (taps * tap_count + tap, pixels * extent + pixel);
    }
    let position = taps * call.scalar(dtype, input.iter().product::<usize>()) + pixels;
    let positions = call.store(dtype, &shape, exists.select(position, -1.0))?;
    call.reshape(&positions, &[shape[..rank].iter().product(), output.iter().product()])
}
