//! Linear quantisation, and products of 8-bit integers.

use registry_core::DType;
use registry_runtime::{Attrs, Tensor};

use super::convolution::{self, convolved};
use super::tensors::{along, count, length, part, positions, unsqueezed};
use super::window::spatial;
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::{Result, invalid, unsupported};
use crate::value::Value;

/// `f32` holds every sum of this many products of 9-bit integers exactly. Longer sums are made in
/// pieces, so that the device's own float kernels give the exact integer result.
const EXACT_TERMS: usize = 256;

pub(super) const OPERATORS: &[Operator] = &[
    operator("QuantizeLinear", "axis block_size output_dtype precision saturate", quantize),
    operator("DequantizeLinear", "axis block_size output_dtype", dequantize),
    operator("DynamicQuantizeLinear", "", |c| {
        let [y, scale, zero] = dynamic(&c.tensor(0)?)?;
        Ok(vec![c.typed(ElementType::U8, y)?, c.like(scale)?, c.typed(ElementType::U8, zero)?])
    }),
    operator("MatMulInteger", "", |c| {
        c.give_as(ElementType::I32, product(rows(c, 0, 2)?, columns(c, 1, 3)?)?)
    }),
    operator("QLinearMatMul", "", |c| {
        let sums = product(rows(c, 0, 2)?, columns(c, 3, 5)?)?;
        requantised(c, &sums, &per_row(&c.wide(1)?)?.mul(&c.wide(4)?)?)
    }),
    operator("ConvInteger", convolution::ATTRIBUTES, |c| {
        c.give_as(ElementType::I32, convolution(c, [0, 2], [1, 3])?)
    }),
    operator("QLinearConv", convolution::ATTRIBUTES, |c| {
        let sums = convolution(c, [0, 2], [3, 5])?;
        let by_channel = |x: &Tensor| along(x, 1, sums.shape().len());
        let biased = c
            .maybe(8)?
            .map_or(Ok(sums.clone()), |bias| Result::<_>::Ok(sums.add(&by_channel(&bias)?)?))?;
        requantised(c, &biased, &by_channel(&c.wide(1)?.mul(&c.wide(4)?)?)?)
    }),
];

/// A scale or a zero point, shaped to broadcast over the first input: it is for all of that, for each
/// position of an axis, or for each block along one.
fn spread(c: &Call<'_>, input: usize) -> Result<Option<Tensor>> {
    let (Some(given), shape) = (c.maybe(input)?, c.shape(0)?) else { return Ok(None) };
    Ok(Some(match length(c.int("block_size", 0)?)? {
        _ if given.len() == 1 => given.reshape([])?,
        0 => along(&given, c.axis(1)?, shape.len())?,
        block => {
            let blocks = op!("div", positions(c.device(), shape[c.axis(1)?], 0, 1)?, block);
            op!("gather", given, blocks; axis = c.axis(1)?)
        }
    }))
}

/// `x`, rounded to even, moved by `zero` and limited to the range of `element`.
pub(super) fn saturated(
    c: &Call<'_>,
    x: &Tensor,
    zero: Option<Tensor>,
    element: ElementType,
) -> Result<Value> {
    let Some((least, most)) = element.range().filter(|_| element.size() <= Some(2)) else {
        return unsupported(format!("quantising to {element} is not supported"));
    };
    let zero =
        zero.map_or_else(|| c.device().zeros(DType::F32, []), |zero| zero.cast(DType::F32))?;
    c.typed(element, map!("clip(round(a) + b, c, d)", x.cast(DType::F32)?, zero, least, most))
}

pub(super) fn quantize(c: &Call<'_>) -> Outputs {
    let element = c.element_attribute(
        "output_dtype",
        c.optional(2).map_or(ElementType::U8, |zero| zero.element),
    )?;
    let dtype = c.held(c.element_attribute("precision", c.element(1)?)?)?;
    let Some(scale) = spread(c, 1)?.filter(|_| dtype.is_float()) else {
        return invalid("it needs a scale of floats");
    };
    Ok(vec![saturated(
        c,
        &c.tensor(0)?.cast(dtype)?.div(&scale.cast(dtype)?)?,
        spread(c, 2)?,
        element,
    )?])
}

/// `x - zero` as `f32`.
pub(super) fn centred(x: &Tensor, zero: Option<Tensor>) -> Result<Tensor> {
    let x = x.cast(DType::F32)?;
    Ok(zero.map_or(Ok(x.clone()), |zero| x.sub(&zero.cast(DType::F32)?))?)
}

pub(super) fn dequantize(c: &Call<'_>) -> Outputs {
    let element = c.element_attribute("output_dtype", c.element(1)?)?;
    let Some(scale) = spread(c, 1)? else { return invalid("it needs a scale") };
    c.give_as(element, centred(&c.tensor(0)?, spread(c, 2)?)?.mul(&scale.cast(DType::F32)?)?)
}

/// The codes, the scale and the zero point that spread `x` and 0 over `u8`, all as floats.
pub(super) fn dynamic(x: &Tensor) -> Result<[Tensor; 3]> {
    let (least, most) = (op!("minimum", x.min()?, 0), op!("maximum", x.max()?, 0));
    let scale = map!("where(a == b, 1, (b - a) / 255)", least, most);
    let zero = map!("round(clip(-a / b, 0, 255))", least, scale);
    Ok([map!("clip(round(a / b) + c, 0, 255)", x, scale, zero), scale, zero])
}

/// A parameter of a left operand, which is for all of it or for each of its rows.
fn per_row(given: &Tensor) -> Result<Tensor> {
    Ok(match given.shape() {
        [1] => given.reshape([])?,
        [_] => unsqueezed(given, 1)?,
        _ => given.clone(),
    })
}

/// An operand of a product of bytes, and its zero point.
pub(super) type Coded = (Tensor, Option<Tensor>);

pub(super) fn rows(c: &Call<'_>, input: usize, zero: usize) -> Result<Coded> {
    Ok((bytes(c, input)?, c.maybe(zero)?.as_ref().map(per_row).transpose()?))
}

pub(super) fn columns(c: &Call<'_>, input: usize, zero: usize) -> Result<Coded> {
    Ok((bytes(c, input)?, c.maybe(zero)?))
}

fn bytes(c: &Call<'_>, input: usize) -> Result<Tensor> {
    match c.element(input)? {
        ElementType::I8 | ElementType::U8 => c.tensor(input),
        other => unsupported(format!("it is not supported for {other}")),
    }
}

/// The sum, as `i32`, of `piece(start, len)` over pieces of `0..total` that have at most `most` each.
fn in_pieces(
    total: usize,
    most: usize,
    piece: impl Fn(usize, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let exact =
        |start: usize| Result::<_>::Ok(piece(start, most.min(total - start))?.cast(DType::I32)?);
    (most..total).step_by(most).try_fold(exact(0)?, |sum, start| Ok(sum.add(&exact(start)?)?))
}

/// The exact matrix product of bytes less their zero points, as `i32`. A vector is taken as NumPy does.
pub(super) fn product((a, a_zero): Coded, (b, b_zero): Coded) -> Result<Tensor> {
    let [is_row, is_column] = [&a, &b].map(|operand| operand.shape().len() == 1);
    let a = if is_row { unsqueezed(&a, 0)? } else { a };
    let b = if is_column { unsqueezed(&b, 1)? } else { b };
    let a_zero = a_zero.map_or_else(|| a.device().zeros(a.dtype(), []), Ok)?;
    let others: Vec<&Tensor> = [&b, &a_zero].into_iter().chain(&b_zero).collect();
    let sums = a.apply("integer_matmul", &others, &Attrs::new())?;
    if !is_row && !is_column {
        return Ok(sums);
    }
    let (batch, matrix) = sums.shape().split_at(sums.shape().len() - 2);
    Ok(sums.reshape([batch, &matrix[usize::from(is_row)..2 - usize::from(is_column)]].concat())?)
}

/// The exact convolution, as `i32`, of the inputs and zero points at these positions.
fn convolution(
    c: &Call<'_>,
    [x, x_zero]: [usize; 2],
    [weight, weight_zero]: [usize; 2],
) -> Result<Tensor> {
    let (rank, taps) = (c.shape(weight)?.len(), count(spatial(c.shape(weight)?)?));
    let weight = centred(
        &bytes(c, weight)?,
        c.maybe(weight_zero)?.map(|zero| along(&zero, 0, rank)).transpose()?,
    )?;
    let x = centred(&bytes(c, x)?, c.maybe(x_zero)?.map(|zero| zero.reshape([])).transpose()?)?;
    if !(1..=EXACT_TERMS).contains(&taps) {
        return unsupported(format!("its window must have from 1 to {EXACT_TERMS} elements"));
    }
    let (image, groups, channels) =
        (spatial(x.shape())?, c.positive("group", Some(1))?, weight.shape()[1]);
    let grouped = x.reshape([&[x.shape()[0], groups, channels], image].concat())?;
    in_pieces(channels, EXACT_TERMS / taps, |start, len| {
        let some = part(&grouped, 2, start, len)?
            .reshape([&[x.shape()[0], groups * len], image].concat())?;
        convolved(c, &some, &part(&weight, 1, start, len)?, None)
    })
}

/// Integer sums of this scale, in the scale and zero point of inputs 6 and 7.
fn requantised(c: &Call<'_>, sums: &Tensor, scale: &Tensor) -> Outputs {
    let real = sums.cast(DType::F32)?.mul(&scale.div(&per_row(&c.wide(6)?)?)?)?;
    Ok(vec![saturated(c, &real, Some(per_row(&c.tensor(7)?)?), c.element(7)?)?])
}
