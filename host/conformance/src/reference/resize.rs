//! Resampling by ONNX's definition, with each output element summed over all axes at once.

use super::{Settings, Sum};
use crate::array::{Array, Value, each_index};
use crate::tolerance::{Estimate, Expected};

fn numbers(settings: &Settings, name: &str) -> Option<Vec<f64>> {
    settings.text(name)?.split(',').map(|item| item.parse().ok()).collect()
}

fn kernel(settings: &Settings, distance: f64) -> f64 {
    let (a, x) = (settings.float("cubic_a", -0.75), distance.abs());
    match settings.text("mode") {
        Some("linear") => 1.0 - x.min(1.0),
        _ if x <= 1.0 => (a + 2.0) * x.powi(3) - (a + 3.0) * x.powi(2) + 1.0,
        _ if x < 2.0 => a * x.powi(3) - 5.0 * a * x.powi(2) + 8.0 * a * x - 4.0 * a,
        _ => 0.0,
    }
}

/// The input positions and weights for `position` of `len` along `axis`. `None` is extrapolated.
fn sources(
    x: &Array,
    settings: &Settings,
    axis: usize,
    len: usize,
    position: usize,
) -> Option<Vec<(usize, f64)>> {
    let (old, new, at) = (x.shape[axis] as f64, len as f64, position as f64);
    let scale = numbers(settings, "scales").map_or(new / old, |scales| scales[axis]);
    let share = if len == 1 { 0.5 } else { at / (new - 1.0) };
    let centre = match settings.text("coordinates").unwrap_or("half_pixel") {
        "align_corners" | "pytorch_half_pixel" if len == 1 => 0.0,
        "align_corners" => share * (old - 1.0),
        "asymmetric" => at / scale,
        "tf_half_pixel_for_nn" => (at + 0.5) / scale,
        "half_pixel_symmetric" => (at + 0.5 - new / 2.0) / scale + old / 2.0 - 0.5,
        "tf_crop_and_resize" => {
            let roi = numbers(settings, "roi")?;
            let part = roi[axis] + share * (roi[x.rank() + axis] - roi[axis]);
            Some(part * (old - 1.0)).filter(|centre| (0.0..=old - 1.0).contains(centre))?
        }
        _ => (at + 0.5) / scale - 0.5,
    };
    let clamped = |position: f64| position.clamp(0.0, old - 1.0) as usize;
    if settings.text("mode").is_none_or(|mode| mode == "nearest") {
        let beyond = centre - centre.floor();
        let goes_up = match settings.text("rounding") {
            Some("floor") => false,
            Some("ceil") => beyond > 0.0,
            Some("round_prefer_ceil") => beyond >= 0.5,
            _ => beyond > 0.5,
        };
        return Some(vec![(clamped(centre.floor() + f64::from(goes_up)), 1.0)]);
    }
    let squeeze = if settings.flag("antialias") { scale.min(1.0) } else { 1.0 };
    let margin = if settings.flag("exclude_outside") { 0 } else { (4.0 / scale) as i32 + 4 };
    let positions = (-margin..old as i32 + margin).map(f64::from);
    let weights: Vec<_> =
        positions.map(|at| (clamped(at), kernel(settings, (at - centre) * squeeze))).collect();
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    Some(
        weights
            .into_iter()
            .filter(|tap| tap.1 != 0.0)
            .map(|(at, weight)| (at, weight / total))
            .collect(),
    )
}

pub fn resize(x: &Array, settings: &Settings) -> Expected {
    let shape = settings.shape().unwrap_or_default();
    Array::from_fn(x.dtype, &shape, |out| {
        let taps = (0..x.rank()).map(|axis| sources(x, settings, axis, shape[axis], out[axis]));
        let Some(taps) = taps.collect::<Option<Vec<_>>>() else {
            return Estimate::exact(Value::of(x.dtype, settings.float("extrapolation_value", 0.0)));
        };
        let mut terms = Vec::new();
        each_index(&taps.iter().map(Vec::len).collect::<Vec<_>>(), |choice| {
            let (index, weights): (Vec<usize>, Vec<f64>) =
                taps.iter().zip(choice).map(|(taps, &tap)| taps[tap]).unzip();
            terms.push((x.at(&index), weights.iter().product::<f64>()));
        });
        if settings.text("mode").is_none_or(|mode| mode == "nearest") {
            return Estimate::exact(terms[0].0);
        }
        let sum = Sum::of(terms.iter().map(|(value, weight)| value.float() * weight));
        // A weight is only as exact as its coordinate, however small it is.
        let largest = terms.iter().map(|(value, _)| value.float().abs()).fold(0.0, f64::max);
        Estimate::new(sum.value(), sum.magnitude.max(largest))
    })
}
