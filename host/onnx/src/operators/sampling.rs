//! Resizing, and sampling at positions that are data.

use registry_core::DType;
use registry_runtime::{Attrs, Tensor};

use super::call::required;
use super::tensors::{
    axes_of, count, dims, length, lengths, picked, positions, stacked, unsqueezed,
};
use super::window::spatial;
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
    // Aligned corners are those of the whole elements, whatever the scales were.
    if (sizes.is_none() || policy != "stretch") && coordinates != "align_corners" {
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
