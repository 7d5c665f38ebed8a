//! Convolution, its transpose, and pooling, over any number of spatial axes.

use registry_core::Reducer;

use super::reduce::combine;
use super::{Settings, Sum};
use crate::array::{Array, Value, each_index};
use crate::tolerance::{Estimate, Expected};

/// How a window moves along one axis.
struct Axis {
    taps: i64,
    stride: i64,
    dilation: i64,
    before: i64,
    after: i64,
}

impl Axis {
    fn reach(&self) -> i64 {
        self.dilation * (self.taps - 1) + 1
    }

    /// Where a tap of the window at `place` lies, counted from the first element that isn't padding.
    fn position(&self, place: usize, tap: usize) -> i64 {
        place as i64 * self.stride + tap as i64 * self.dilation - self.before
    }
}

fn axes(settings: &Settings, taps: &[usize]) -> Vec<Axis> {
    let axis = |(at, &count): (usize, &usize)| {
        let setting = |name, default| settings.per_axis(name, default, taps.len())[at];
        let [before, after] =
            ["before", "after"].map(|side| setting(side, 0) + setting("padding", 0));
        Axis {
            taps: count as i64,
            stride: setting("stride", 1),
            dilation: setting("dilation", 1),
            before,
            after,
        }
    };
    taps.iter().enumerate().map(axis).collect()
}

/// The index that a tap reaches among `extents`, unless that is padding.
fn reached(axes: &[Axis], place: &[usize], tap: &[usize], extents: &[usize]) -> Option<Vec<usize>> {
    let along = |at: usize| {
        usize::try_from(axes[at].position(place[at], tap[at]))
            .ok()
            .filter(|&index| index < extents[at])
    };
    (0..axes.len()).map(along).collect()
}

/// `[n, channels]`, then the number of places for the window along each axis of `x`.
fn output_shape(x: &Array, channels: usize, axes: &[Axis], ceil: bool) -> Vec<usize> {
    let places = |(axis, &extent): (&Axis, &usize)| {
        let moves =
            (extent as i64 + axis.before + axis.after - axis.reach()) as f64 / axis.stride as f64;
        let places = (if ceil { moves.ceil() } else { moves.floor() } + 1.0) as usize;
        places - usize::from(ceil && axis.position(places - 1, 0) >= extent as i64)
    };
    [x.shape[0], channels].into_iter().chain(axes.iter().zip(&x.shape[2..]).map(places)).collect()
}

/// `result`, which is `[n, c, ..]`, in the order that the attribute `channels_last` asks for.
pub fn ordered(result: Expected, settings: &Settings) -> Expected {
    if !settings.flag("channels_last") || result.rank() < 3 {
        return result;
    }
    result.permuted(&[0].into_iter().chain(2..result.rank()).chain([1]).collect::<Vec<_>>())
}

pub fn conv(x: &Array, weight: &Array, bias: Option<&Array>, settings: &Settings) -> Expected {
    if x.rank() == 2 {
        let lift = |x: &Array| x.reshaped(&[1, 1, x.shape[0], x.shape[1]]);
        let result = conv(&lift(x), &lift(weight), bias, settings);
        return result.reshaped(&result.shape[2..]);
    }
    let axes = axes(settings, &weight.shape[2..]);
    let filters_in_group = weight.shape[0] / settings.int("groups", 1) as usize;
    Array::from_fn(x.dtype, &output_shape(x, weight.shape[0], &axes, false), |out| {
        let mut sum = Sum::of(bias.map(|bias| bias.items[out[1]].float()));
        each_index(&weight.shape[1..], |tap| {
            if let Some(at) = reached(&axes, &out[2..], &tap[1..], &x.shape[2..]) {
                let channel = out[1] / filters_in_group * weight.shape[1] + tap[0];
                let pixel = x.at(&[&[out[0], channel], &at[..]].concat()).float();
                sum.add(pixel * weight.at(&[&[out[1]], tap].concat()).float());
            }
        });
        sum.estimate()
    })
}

pub fn conv_transpose(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    settings: &Settings,
) -> Expected {
    let (axes, groups) = (axes(settings, &weight.shape[2..]), settings.int("groups", 1) as usize);
    let extra = settings.per_axis("output_padding", 0, axes.len());
    let extent = |(at, axis): (usize, &Axis)| {
        (axis.stride * (x.shape[2 + at] as i64 - 1) + extra[at] + axis.reach()
            - axis.before
            - axis.after) as usize
    };
    let extents: Vec<usize> = axes.iter().enumerate().map(extent).collect();
    let shape = [&[x.shape[0], weight.shape[1] * groups], &extents[..]].concat();
    let mut sums =
        Array::from_fn(x.dtype, &shape, |out| Sum::of(bias.map(|bias| bias.items[out[1]].float())));
    each_index(&x.shape, |source| {
        each_index(&weight.shape[1..], |tap| {
            if let Some(at) = reached(&axes, &source[2..], &tap[1..], &extents) {
                let filter = source[1] / (x.shape[1] / groups) * weight.shape[1] + tap[0];
                let position = sums.position(&[&[source[0], filter], &at[..]].concat());
                let factor = weight.at(&[&[source[1]], tap].concat()).float();
                sums.items[position].add(x.at(source).float() * factor);
            }
        });
    });
    sums.map(Sum::estimate)
}

pub fn pool(x: &Array, settings: &Settings, average: bool) -> Expected {
    let window: Vec<usize> = settings
        .per_axis("window", 1, x.rank() - 2)
        .into_iter()
        .map(|taps| taps as usize)
        .collect();
    let axes = axes(settings, &window);
    Array::from_fn(
        x.dtype,
        &output_shape(x, x.shape[1], &axes, settings.flag("ceil_mode")),
        |out| {
            let mut values = Vec::new();
            each_index(&window, |tap| {
                let is_padding = |at: usize| {
                    axes[at].position(out[2 + at], tap[at])
                        < x.shape[2 + at] as i64 + axes[at].after
                };
                if let Some(at) = reached(&axes, &out[2..], tap, &x.shape[2..]) {
                    values.push(x.at(&[&out[..2], &at].concat()));
                } else if settings.flag("count_padding") && (0..axes.len()).all(is_padding) {
                    values.push(Value::Float(0.0));
                }
            });
            if !average {
                return combine(Reducer::Max, x.dtype, &values);
            }
            let (sum, count) =
                (Sum::of(values.iter().map(|value| value.float())), values.len() as f64);
            Estimate::new(sum.value() / count, sum.magnitude / count)
        },
    )
}
