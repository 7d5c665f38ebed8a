//! Resizing, and sampling at positions that are data.

use registry_core::DType;
use registry_runtime::{Attrs, Tensor};

use super::call::required;
use super::tensors::{
    along, axes_of, count, dims, joined, length, lengths, part, picked, positions, stacked,
    unsqueezed,
};
use super::window::{Window, spatial};
use super::{Call, Operator, Outputs, operator};
use crate::stop::{Result, invalid, unsupported};

pub(super) const OPERATORS: &[Operator] = &[
    operator(
        "Resize",
        "antialias axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear|cubic \
         coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_crop_and_resize \
         keep_aspect_ratio_policy=stretch|not_larger|not_smaller nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
        resize,
    ),
    operator("Upsample", "mode=nearest|linear scales", resize),
    operator(
        "RoiAlign",
        "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg output_height output_width sampling_ratio spatial_scale",
        roi_align,
    ),
    operator("DeformConv", "dilations group kernel_shape offset_group pads strides", deformable),
    operator("AffineGrid", "align_corners", affine_grid),
    operator(
        "GridSample",
        "align_corners mode=nearest|linear|bilinear|cubic|bicubic padding_mode=zeros|border|reflection",
        grid_sample,
    ),
];

fn resize(c: &Call<'_>) -> Outputs {
    let (x, old) = (c.tensor(0)?, c.shape(0)?);
    // Before opset 11 the scales come second, and the other choices are fixed.
    let (is_old, rank) = (c.node.opset < 11, old.len());
    let given = |input| {
        c.optional(input).filter(|it| count(it.shape()) > 0).map(|_| c.numbers(input)).transpose()
    };
    let axes =
        c.ints("axes")?.map_or_else(|| Ok((0..rank).collect()), |axes| axes_of(&axes, rank))?;
    let (sizes, policy) = (given(3)?, c.text("keep_aspect_ratio_policy", "stretch")?);
    let asked = required(
        sizes.clone().or(given(if is_old { 1 } else { 2 })?).or(c.floats("scales")?),
        "scales",
    )?;
    if asked.len() != axes.len() {
        return invalid(format!(
            "{asked:?} doesn't have one number for each of {} axes",
            axes.len()
        ));
    }
    let ratios = axes.iter().zip(&asked).map(|(&axis, size)| size / old[axis] as f64);
    let common =
        ratios.reduce(if policy == "not_larger" { f64::min } else { f64::max }).unwrap_or(1.0);
    let (mut shape, mut scales) = (old.to_vec(), vec![1.0; rank]);
    for (&axis, &asked) in axes.iter().zip(&asked) {
        let len = old[axis] as f64;
        let (scale, new) = match sizes {
            // Exporters work out the length in `f32`, where 0.7 of 10 is 7.
            None => (asked, f64::from((asked * len) as f32)),
            Some(_) if policy == "stretch" => (1.0, asked),
            Some(_) => (common, (common * len).round()),
        };
        (scales[axis], shape[axis]) = (scale, length(new as i64)?);
    }
    let text =
        |numbers: &[f64]| numbers.iter().map(|it| format!("{it:?}")).collect::<Vec<_>>().join(",");
    let (mode, shrinks) = (c.text("mode", "nearest")?, scales.iter().any(|&scale| scale < 1.0));
    if is_old && mode == "nearest" && shrinks && scales.iter().any(|&scale| scale > 1.0) {
        return unsupported("before opset 11, it can't both shrink and enlarge");
    }
    let coordinates =
        c.text("coordinate_transformation_mode", if is_old { "asymmetric" } else { "half_pixel" })?;
    let rounding = if !is_old {
        "round_prefer_floor"
    } else if shrinks {
        "ceil"
    } else {
        "floor"
    };
    let mut attrs = Attrs::new()
        .with("shape", shape)
        .with("mode", mode)
        .with("coordinates", coordinates)
        .with("rounding", c.text("nearest_mode", rounding)?)
        .with("cubic_a", c.float("cubic_coeff_a", -0.75)?)
        .with("exclude_outside", c.flag("exclude_outside", false)?)
        .with("antialias", c.flag("antialias", false)?)
        .with("extrapolation_value", c.float("extrapolation_value", 0.0)?);
    if sizes.is_none() || policy != "stretch" {
        attrs = attrs.with("scales", text(&scales));
    }
    if coordinates == "tf_crop_and_resize" {
        let listed = required(given(1)?.filter(|roi| roi.len() == 2 * axes.len()), "roi")?;
        let mut roi = [vec![0.0; rank], vec![1.0; rank]].concat();
        for (at, &axis) in axes.iter().enumerate() {
            (roi[axis], roi[rank + axis]) = (listed[at], listed[axes.len() + at]);
        }
        attrs = attrs.with("roi", text(&roi));
    }
    c.give(x.apply("resize", &[], &attrs)?)
}

fn affine_grid(c: &Call<'_>) -> Outputs {
    let (theta, size) = (c.wide(0)?, lengths(&c.integers(1)?)?);
    let (image, [batch, rank, _]) = (spatial(&size)?, dims(&theta)?);
    if theta.shape() != [size[0], image.len(), image.len() + 1] {
        return invalid(format!("theta {:?} doesn't suit the size {size:?}", theta.shape()));
    }
    let formula = if c.flag("align_corners", false)? {
        "2 * a / max(b - 1, 1) - 1"
    } else {
        "(2 * a + 1) / b - 1"
    };
    let mut coordinates = Vec::new();
    for (axis, &len) in image.iter().enumerate().rev() {
        let all = positions(c.device(), len, axis, rank)?.cast(theta.dtype())?;
        coordinates.push(map!(formula, all, len).broadcast_to(image)?);
    }
    coordinates.push(c.device().full(theta.dtype(), image, 1.0)?);
    let points = stacked(&coordinates, rank)?.reshape([count(image), rank + 1])?;
    c.give(
        op!("matmul", points, theta; transpose_b = true)
            .reshape([&[batch], image, &[rank]].concat())?,
    )
}

/// The positions along one axis that a filter reads for each of `at`, with their weights.
fn taps(at: &Tensor, mode: &str) -> Result<Vec<(Tensor, Tensor)>> {
    let (offsets, weight) = match mode {
        "nearest" => return Ok(vec![(op!("round", at), at.device().full(at.dtype(), [], 1.0)?)]),
        "linear" | "bilinear" => (0..=1, "1 - a"),
        // Keys's cubic kernel, with the coefficient -0.75.
        _ => (
            -1..=2,
            "where(a <= 1, (1.25 * a - 2.25) * a * a + 1, ((3.75 - 0.75 * a) * a - 6) * a + 3)",
        ),
    };
    let tap = |offset: i32| {
        let position = map!("floor(a) + b", at, offset);
        let weight = map!(weight, map!("abs(a - b)", at, position));
        Ok((position, weight))
    };
    offsets.map(tap).collect()
}

/// The weighted sums `[batch, channels, points]` of `x [batch, channels, ..]` over every combination of
/// each axis's taps, which are `[batch, points]`. What lies outside `x` is zero.
fn sampled(x: &Tensor, axes: &[Vec<(Tensor, Tensor)>]) -> Result<Tensor> {
    let (device, image) = (x.device(), spatial(x.shape())?);
    if i32::try_from(count(image)).is_err() || image.len() > 3 {
        return unsupported(format!("sampling {image:?} is not supported"));
    }
    let mut corners = vec![(device.zeros(DType::I32, [])?, device.full(x.dtype(), [], 1.0)?)];
    for (taps, &len) in axes.iter().zip(image) {
        let pairs = corners.iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap)));
        let combine =
            |((flat, weight), (position, own)): (&(Tensor, Tensor), &(Tensor, Tensor))| {
                let inside = map!("a >= 0 && a < b", position, len);
                let flat =
                    map!("a * b + where(d, c, 0)", flat, len, position.cast(DType::I32)?, inside);
                Ok((flat, map!("where(c, a * b, 0)", weight, own, inside)))
            };
        corners = pairs.map(combine).collect::<Result<_>>()?;
    }
    let (planes, mut sum) =
        (x.reshape([x.shape()[0], x.shape()[1], count(image)])?, device.zeros(x.dtype(), [])?);
    for (flat, weight) in corners {
        let values = op!("take_along_axis", planes, unsqueezed(&flat, 1)?; axis = 2);
        sum = map!("a + where(c == 0, 0, b * c)", sum, values, unsqueezed(&weight, 1)?);
    }
    Ok(sum)
}

fn grid_sample(c: &Call<'_>) -> Outputs {
    let (x, grid) = (c.wide(0)?, c.wide(1)?);
    let x = x.cast(if x.dtype().is_float() { x.dtype() } else { grid.dtype() })?;
    let (image, rank) = (spatial(x.shape())?, x.shape().len() - 2);
    if grid.shape().len() != rank + 2
        || grid.shape()[rank + 1] != rank
        || grid.shape()[0] != x.shape()[0]
    {
        return invalid(format!("the grid {:?} doesn't suit {:?}", grid.shape(), x.shape()));
    }
    let places = &grid.shape()[1..=rank];
    let points = grid.reshape([x.shape()[0], count(places), rank])?.cast(x.dtype())?;
    let (mode, padding, aligns) = (
        c.text("mode", "linear")?,
        c.text("padding_mode", "zeros")?,
        c.flag("align_corners", false)?,
    );
    let mut axes = Vec::new();
    for (axis, &len) in image.iter().enumerate() {
        let (low, span) = if aligns { (0.0, len as f64 - 1.0) } else { (-0.5, len as f64) };
        let confined = |at: Tensor| {
            let mirrored = "where(c == 0, 0, b + c - abs(abs(a - b) - 2 * c * floor(abs(a - b) / (2 * c)) - c))";
            let at = if padding == "reflection" { map!(mirrored, at, low, span) } else { at };
            Result::<_>::Ok(if padding == "zeros" { at } else { at.clip(0.0, len as f64 - 1.0)? })
        };
        let at = map!("(a + 1) / 2 * c + b", picked(&points, 2, rank - 1 - axis)?, low, span);
        axes.push(match mode.ends_with("cubic") {
            true => taps(&at, mode)?
                .into_iter()
                .map(|(at, weight)| Ok((confined(at)?, weight)))
                .collect::<Result<_>>()?,
            false => taps(&confined(at)?, mode)?,
        });
    }
    c.give(sampled(&x, &axes)?.reshape([&x.shape()[..2], places].concat())?)
}

/// Each bin is the mean of a grid of bilinear samples. That is separable, so a region's bins are the
/// image between two matrices of weights.
fn roi_align(c: &Call<'_>) -> Outputs {
    /// The most elements of images to gather at once.
    const MOST_GATHERED: usize = 1 << 26;
    let (x, regions, images) = (c.wide(0)?, c.wide(1)?, c.tensor(2)?);
    let ([_, channels, height, width], [total, _]) = (dims(&x)?, dims(&regions)?);
    let default = if c.node.opset < 16 { "output_half_pixel" } else { "half_pixel" };
    let is_centred = c.text("coordinate_transformation_mode", default)? == "half_pixel";
    let corners = map!(
        "a * b - c",
        regions,
        c.float("spatial_scale", 1.0)?,
        if is_centred { 0.5 } else { 0.0 }
    );
    let (rows, columns) =
        (c.positive("output_height", Some(1))?, c.positive("output_width", Some(1))?);
    if total == 0 {
        return c.give(c.device().zeros(x.dtype(), [0, channels, rows, columns])?);
    }
    let weights = |corner: usize, bins: usize, len: usize| {
        let edge = |at| along(&picked(&corners, 1, at)?, 0, 4);
        let (start, least) = (edge(corner)?, if is_centred { f64::NEG_INFINITY } else { 1.0 });
        let bin = map!("max(b - a, c) / d", start, edge(corner + 2)?, least, bins);
        let (samples, most) = match length(c.int("sampling_ratio", 0)?)? {
            0 => {
                c.driven()?;
                let samples = op!("ceil", bin);
                let most = samples.max()?.cast(DType::I32)?.item::<i32>()?;
                (samples, most.max(1) as usize)
            }
            fixed => (c.device().full(x.dtype(), [], fixed as f64)?, fixed),
        };
        let all =
            |len, axis| Result::<_>::Ok(positions(c.device(), len, axis, 4)?.cast(x.dtype())?);
        let sample = all(most, 2)?;
        let at = map!("a + b * (c + (d + 0.5) / e)", start, bin, all(bins, 1)?, sample, samples);
        let tent =
            "where(c < d && a >= -1 && a <= e, max(1 - abs(clip(a, 0, e - 1) - b), 0) / d, 0)";
        Result::<_>::Ok(
            map!(tent, at, all(len, 3)?, sample, samples, len)
                .sum_axes(&[2], false)?
                .reshape([total, 1, bins, len])?,
        )
    };
    let (down, across) = (weights(1, rows, height)?, weights(0, columns, width)?);
    let step = (MOST_GATHERED / count(&x.shape()[1..]).max(1)).max(1);
    let some = |start: usize| {
        let own = |all: &Tensor| part(all, 0, start, step.min(total - start));
        Ok(
            op!("matmul", own(&down)?.matmul(&x.gather(&own(&images)?, 0)?)?, own(&across)?; transpose_b = true),
        )
    };
    c.give(joined(&(0..total).step_by(step).map(some).collect::<Result<Vec<_>>>()?, 0)?)
}

/// A convolution whose taps are each moved by an offset, and sampled linearly there.
fn deformable(c: &Call<'_>) -> Outputs {
    let (x, weight) = (c.wide(0)?, c.wide(1)?);
    let (image, groups, sets) =
        (spatial(x.shape())?, c.positive("group", Some(1))?, c.positive("offset_group", Some(1))?);
    let window = Window::explicit(c, spatial(weight.shape())?, image.len())?;
    let (places, batch, channels) = (window.places(image, false)?, x.shape()[0], x.shape()[1]);
    let (rows, points) = (batch * sets, [count(&window.size), count(&places)]);
    let offsets = c.wide(2)?.reshape([rows, points[0], image.len(), points[1]])?;
    let moved = |axis| {
        let at = window
            .coordinates(c.device(), &places, axis)?
            .cast(x.dtype())?
            .add(&picked(&offsets, 2, axis)?)?;
        taps(&at.reshape([rows, count(&points)])?, "linear")
    };
    let axes = (0..image.len()).map(moved).collect::<Result<Vec<_>>>()?;
    let mut samples = sampled(&x.reshape([&[rows, channels / sets], image].concat())?, &axes)?;
    if let Some(mask) = c.maybe_wide(4)? {
        samples = samples.mul(&mask.reshape([rows, 1, count(&points)])?)?;
    }
    let (outputs, terms) = (weight.shape()[0], count(&weight.shape()[1..]));
    let y = weight
        .reshape([groups, outputs / groups, terms])?
        .matmul(&samples.reshape([batch, groups, terms, points[1]])?)?;
    let y = y.reshape([&[batch, outputs], &places[..]].concat())?;
    c.give(match c.maybe_wide(3)? {
        Some(bias) => y.add(&along(&bias, 1, y.shape().len())?)?,
        None => y,
    })
}
