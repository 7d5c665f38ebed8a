//! Two-dimensional convolution. Its decomposition is im2col: the windows are unfolded into a matrix,
//! which the weights then multiply.

use registry_core::{Attr, Reducer};

use super::matmul::product;
use super::{Attribute, Call, Form, Op, Signature, list};
use crate::layout::{Layout, Shape};
use crate::program::{Offer, Val};
use crate::{Result, Type};

pub(super) const OPS: &[Op] = &[Op {
    name: "conv2d",
    summary: "Cross-correlation as in PyTorch: `x [n, c, h, w]` or `[c, h, w]` with \
              `weight [out, c / groups, kh, kw]`, or two plain matrices. `stride`, `padding` and \
              `dilation` are one number or two.",
    inputs: &["x", "weight", "bias?"],
    attributes: &[
        Attribute::new("stride", "1"),
        Attribute::new("padding", "0"),
        Attribute::new("dilation", "1"),
        Attribute::new("groups", "1"),
    ],
    sample: "1x8x16x16 8x8x3x3",
    shape,
    form: Form::Normal(normal_form),
    decompose: conv2d,
    ..Op::BASE
}];

/// The most elements of unfolded windows to store for the sake of a matrix product.
const MAX_UNFOLDED: usize = 1 << 27;

struct Geometry {
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: usize,
    /// The output's shape, `[n, out, h, w]`.
    output: [usize; 4],
}

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let dtype = signature.shared_dtype(signature.inputs)?;
    let (x, weight) = (signature.inputs[0], signature.inputs[1]);
    if !matches!((x.rank(), weight.rank()), (2, 2) | (3 | 4, 4)) {
        let (x, weight) = (&x.shape, &weight.shape);
        return Err(signature.shape_error(format!(
            "x {x:?} and weight {weight:?} must be NCHW and OIHW, or both matrices"
        )));
    }
    let output = Geometry::new(signature)?.output;
    if let Some(bias) = signature.inputs.get(2) {
        signature.expect_shape("bias", bias, &output[1..2])?;
    }
    Ok(vec![Type::new(dtype, &output[4 - x.rank()..])])
}

/// The convolution of `x` and `weight` with four axes each, and no bias.
fn unbiased(geometry: &Geometry, x: &Val, weight: &Val) -> Offer {
    let four_axes = |val: &Val| (val.rank()..4).fold(val.clone(), |val, _| val.insert_axis(0));
    let attrs = vec![
        ("stride", list(&geometry.stride)),
        ("padding", list(&geometry.padding)),
        ("dilation", list(&geometry.dilation)),
        ("groups", Attr::Int(geometry.groups as i64)),
    ];
    let outputs = vec![Type::new(x.dtype, &geometry.output)];
    Offer { inputs: vec![four_axes(x), four_axes(weight)], attrs, outputs }
}

/// The bias, repeated over the output.
fn bias(call: &Call<'_>, geometry: &Geometry) -> Result<Option<Val>> {
    let spread = |bias: &Val| call.broadcast(&bias.insert_axis(1).insert_axis(1), &geometry.output);
    call.inputs.get(2).map(spread).transpose()
}

fn normal_form(call: &Call<'_>) -> Result<Offer> {
    let geometry = Geometry::new(call.signature)?;
    let mut offer = unbiased(&geometry, &call.inputs[0], &call.inputs[1]);
    if let Some(bias) = bias(call, &geometry)? {
        offer.attach("bias", bias);
    }
    Ok(offer)
}

fn conv2d(call: &Call<'_>) -> Result<Vec<Val>> {
    let ([x, weight], geometry) = (call.first(), Geometry::new(call.signature)?);
    let Some(bias) = bias(call, &geometry)? else {
        let result = unfolded(call, &unbiased(&geometry, x, weight), &geometry)?;
        return Ok(vec![call.reshape(&result, call.shape())?]);
    };
    // The bias joins the sum before that is rounded to a half type.
    let wide = x.dtype.widened();
    let offer = unbiased(&geometry, &call.cast(x, wide)?, &call.cast(weight, wide)?);
    let sums = match call.offer("conv2d", offer.clone())? {
        Some(mut claimed) => claimed.swap_remove(0),
        None => unfolded(call, &offer, &geometry)?,
    };
    let result = call.store(x.dtype, &geometry.output, call.load(&sums) + call.load(&bias))?;
    Ok(vec![call.reshape(&result, call.shape())?])
}

impl Geometry {
    fn new(signature: &Signature<'_>) -> Result<Self> {
        let [x, weight] = [0, 1].map(|input| {
            let shape = &signature.inputs[input].shape;
            [&[1; 4][shape.len()..], shape].concat()
        });
        let (stride, dilation) =
            (signature.sizes("stride", 2, 1)?, signature.sizes("dilation", 2, 1)?);
        let (padding, groups) =
            (signature.sizes("padding", 2, 0)?, signature.at_least("groups", 1)?);
        if weight[1].checked_mul(groups) != Some(x[1]) || !weight[0].is_multiple_of(groups) {
            return Err(signature.shape_error(format!(
                "the channels of x {x:?} don't suit weight {weight:?} in {groups} groups"
            )));
        }
        let extent = |axis: usize| {
            let padded = padding[axis].checked_mul(2)?.checked_add(x[2 + axis])?;
            let reach =
                weight[2 + axis].checked_sub(1)?.checked_mul(dilation[axis])?.checked_add(1)?;
            Some(padded.checked_sub(reach)? / stride[axis] + 1)
        };
        let (Some(height), Some(width)) = (extent(0), extent(1)) else {
            return Err(signature.shape_error(format!(
                "the kernel of weight {weight:?} doesn't fit x {x:?} with padding {padding:?}"
            )));
        };
        let output = [x[0], weight[0], height, width];
        Ok(Self { stride, padding, dilation, groups, output })
    }
}

fn unfolded(call: &Call<'_>, convolution: &Offer, geometry: &Geometry) -> Result<Val> {
    let (x, weight) = (&convolution.inputs[0], &convolution.inputs[1]);
    let Geometry { stride, padding, dilation, groups, output } = geometry;
    if x.is_empty() || weight.is_empty() {
        return call.zeros(x.dtype, output);
    }
    let mut x = x.clone();
    if padding[..] != [0, 0] {
        let shape = [
            x.shape()[0],
            x.shape()[1],
            x.shape()[2] + 2 * padding[0],
            x.shape()[3] + 2 * padding[1],
        ];
        x = call.paste(&call.zeros(x.dtype, &shape)?, &x, vec![0, 0, padding[0], padding[1]])?;
    }
    let ([images, filters, height, width], taps) = (*output, &weight.shape()[1..]);
    let (filters, by) = (filters / groups, &x.layout.strides);

    // Every window at once, as an overlapping view: `[n, group, channel, kh, kw, h, w]`.
    let steps = [
        (0, 1),
        (1, taps[0]),
        (1, 1),
        (2, dilation[0]),
        (3, dilation[1]),
        (2, stride[0]),
        (3, stride[1]),
    ];
    let shape = Shape::from_slice(&[images, *groups, taps[0], taps[1], taps[2], height, width]);
    // A step along an axis of length 1 is never taken, and may be too long to represent.
    let strides = steps
        .iter()
        .zip(&shape)
        .map(|(&(axis, step), &extent)| if extent == 1 { 0 } else { by[axis] * step as isize });
    let windows = x.with(Layout { strides: strides.collect(), shape, offset: x.layout.offset });

    let result = if filters >= 4 && windows.len() <= MAX_UNFOLDED {
        let inner = taps.iter().product();
        let columns = call.reshape(&windows, &[images, *groups, inner, height * width])?;
        product(call, &call.reshape(weight, &[*groups, filters, inner])?, &columns, false)?
    } else {
        let weight = call.reshape(weight, &[*groups, filters, taps[0], taps[1], taps[2], 1, 1])?;
        let shape = [images, *groups, filters, taps[0], taps[1], taps[2], height, width];
        let term = call.load(&windows.insert_axis(2)) * call.load(&weight);
        call.reduce(Reducer::Sum, x.dtype, &shape, &[3, 4, 5], term)?
    };
    call.reshape(&result, output)
}
