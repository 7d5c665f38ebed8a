//! Convolutions.

use registry_runtime::Tensor;

use super::tensors::{along, count, dims, joined, lengths, padded, part};
use super::window::{Window, sizes, spatial};
use super::{Call, Operator, Outputs, operator};
use crate::stop::{Result, invalid};

pub(super) const ATTRIBUTES: &str =
    "auto_pad=|NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides";

pub(super) const OPERATORS: &[Operator] = &[
    operator("Conv", ATTRIBUTES, |c| {
        c.give(convolved(c, &c.tensor(0)?, &c.tensor(1)?, c.maybe(2)?)?)
    }),
    operator(
        "ConvTranspose",
        "auto_pad=|NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape output_padding output_shape pads strides",
        transposed,
    ),
    operator("Col2Im", "dilations pads strides", col2im),
    operator("CausalConvWithState", "activation=none|silu|swish dilation", causal),
];

pub(super) fn convolved(
    c: &Call<'_>,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<Tensor>,
) -> Result<Tensor> {
    let window = Window::over(c, spatial(weight.shape())?, spatial(x.shape())?)?;
    let others: Vec<&Tensor> = [weight].into_iter().chain(&bias).collect();
    Ok(x.apply("conv", &others, &window.attrs().with("groups", c.positive("group", Some(1))?))?)
}

fn transposed(c: &Call<'_>) -> Outputs {
    let (x, weight, bias) = (c.tensor(0)?, c.tensor(1)?, c.maybe(2)?);
    let (image, mode) = (spatial(x.shape())?, c.text("auto_pad", "")?);
    let mut window = Window::explicit(c, spatial(weight.shape())?, image.len())?;
    let mut extra = sizes(c, "output_padding", image.len(), 0)?;
    let wanted = match c.ints("output_shape")? {
        Some(shape) if shape.len() < image.len() => {
            return invalid(format!("`output_shape` is {shape:?}"));
        }
        Some(shape) => lengths(&shape[shape.len() - image.len()..])?,
        None if mode.starts_with("SAME") => {
            image.iter().zip(&window.stride).map(|(len, stride)| len * stride).collect()
        }
        None => Vec::new(),
    };
    for (axis, wanted) in wanted.into_iter().enumerate() {
        let whole =
            image[axis].saturating_sub(1) * window.stride[axis] + window.span(axis) + extra[axis];
        window.share(axis, whole.saturating_sub(wanted), mode == "SAME_UPPER");
        extra[axis] += wanted.saturating_sub(whole);
    }
    let attrs =
        window.attrs().with("groups", c.positive("group", Some(1))?).with("output_padding", extra);
    c.give(x.apply(
        "conv_transpose",
        &[&weight].into_iter().chain(&bias).collect::<Vec<_>>(),
        &attrs,
    )?)
}

fn col2im(c: &Call<'_>) -> Outputs {
    let (x, image) = (c.wide(0)?, lengths(&c.integers(1)?)?);
    let window = Window::explicit(c, &lengths(&c.integers(2)?)?, image.len())?;
    let (at, inside) = window.taps(c.device(), &image, &window.places(&image, false)?)?;
    let [batch, rows, _] = dims(&x)?;
    let channels = rows / count(&window.size);
    let values =
        op!("where", inside.reshape([at.len()])?, x.reshape([batch, channels, at.len()])?, 0);
    let zeros = c.device().zeros(x.dtype(), [batch, channels, count(&image)])?;
    let sums = op!("scatter_add", zeros, at.reshape([at.len()])?, values; axis = 2);
    c.give(sums.reshape([&[batch, channels], &image[..]].concat())?)
}

fn causal(c: &Call<'_>) -> Outputs {
    let (x, weight, dilation) = (c.wide(0)?, c.wide(1)?, c.positive("dilation", Some(1))?);
    let ([_, channels, len], [_, _, taps]) = (dims(&x)?, dims(&weight)?);
    let history = taps.saturating_sub(1) * dilation;
    let all = match c.maybe_wide(3)? {
        Some(past) if dims::<3>(&past)?[2] != history => {
            return invalid(format!("`past_state` must have {history} steps"));
        }
        Some(past) => joined(&[past, x.clone()], 2)?,
        None => padded(&x, 2, [history, 0], 0.0)?,
    };
    let mut y =
        if len == 0 { x } else { op!("conv", all, weight; groups = channels, dilation = dilation) };
    if let Some(bias) = c.maybe_wide(2)? {
        y = y.add(&along(&bias, 1, 3)?)?;
    }
    let y = if c.text("activation", "none")? == "none" { y } else { y.silu()? };
    Ok(vec![c.like(y)?, c.like(part(&all, 2, len, history)?)?])
}
