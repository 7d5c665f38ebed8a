//! `conv2d` and pooling. A window over one channel has a kernel here, and any other convolution is a
//! [product](super::matmul) of its windows and its filters.

mod direct;

use registry_core::{Attr, DeviceError, OpSpec, OperandSpec};

use super::epilogue::{self, Epilogue};
use super::{matmul, spec};
use crate::recorder::Recorder;
use crate::space::{MAX_ELEMENTS, View};
use crate::{Resource, Target};
use direct::Combine;

/// Coordinates stay below this, so that those in the padding can wrap around.
const MOST_COORDINATE: u64 = 1 << 30;

/// How a window moves, down and across.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sliding {
    pub taps: [u64; 2],
    pub stride: [u64; 2],
    pub dilation: [u64; 2],
    pub before: [u64; 2],
    /// The extents of the output.
    pub places: [u64; 2],
}

/// Images whose input and results can be bound. Every view is of `[n, c, h, w]`.
#[derive(Clone)]
pub(super) struct Images {
    pub x: View,
    pub shape: [u64; 4],
    /// The output, then the operands of the epilogue.
    pub results: Vec<View>,
    /// Those of the output.
    pub channels: u64,
    pub sliding: Sliding,
}

/// An operand of three or four axes as `[n, c, h, w]`.
fn image(resource: Resource, operand: &OperandSpec, channels_last: bool) -> ([u64; 4], View) {
    let mut view = View::of(resource, operand);
    let mut shape: Vec<u64> = operand.shape.iter().map(|&extent| extent as u64).collect();
    if channels_last {
        shape[1..].rotate_right(1);
        view.strides[1..].rotate_right(1);
    }
    if shape.len() == 3 {
        shape.insert(2, 1);
        view.strides.insert(2, 0);
    }
    ([0, 1, 2, 3].map(|axis| shape[axis]), view)
}

/// An attribute with an entry for each spatial axis. One that lacks the height has `unit` for it.
fn pair(op: &OpSpec, name: &str, unit: u64) -> Result<[u64; 2], DeviceError> {
    let fits = |entry: &i64| (unit as i64..MOST_COORDINATE as i64).contains(entry);
    match op.attrs.get(name) {
        Some(Attr::Ints(list)) if list.iter().all(fits) => match list[..] {
            [across] => Ok([unit, across as u64]),
            [down, across] => Ok([down as u64, across as u64]),
            _ => spec::decline(op, &format!("this `{name}`")),
        },
        _ => spec::decline(op, &format!("this `{name}`")),
    }
}

impl Images {
    fn of(
        op: &OpSpec,
        taps: [u64; 2],
        before: [u64; 2],
        operands: Vec<(Resource, &OperandSpec)>,
    ) -> Result<Self, DeviceError> {
        let (x, out) = (&op.inputs[0], &op.outputs[0]);
        if !(3..=4).contains(&x.shape.len()) || out.shape.len() != x.shape.len() {
            return spec::decline(op, "this number of axes");
        }
        let (shape, x) = image(Resource::Input(0), x, false);
        let result = |(resource, operand)| image(resource, operand, op.flag("channels_last"));
        let ([count, channels, rows, columns], out) = result((Resource::Output(0), out));
        spec::require(op, count == shape[0], "as many images in its output as in its input")?;
        let results =
            [out].into_iter().chain(operands.into_iter().map(|it| result(it).1)).collect();
        let (stride, dilation) = (pair(op, "stride", 1)?, pair(op, "dilation", 1)?);
        let sliding = Sliding { taps, stride, dilation, before, places: [rows, columns] };
        let reach = |axis: usize| {
            let reach = sliding.places[axis].saturating_mul(stride[axis]);
            reach.saturating_add(taps[axis].saturating_mul(dilation[axis])).max(shape[2 + axis])
        };
        if reach(0).max(reach(1)) > MOST_COORDINATE {
            return spec::decline(op, "images of this size");
        }
        Ok(Self { x, shape, results, channels, sliding })
    }

    fn result_shape(&self) -> [u64; 4] {
        [self.shape[0], self.channels, self.sliding.places[0], self.sliding.places[1]]
    }

    fn fits(&self, target: &Target) -> bool {
        let shape = self.result_shape();
        self.x.fits(&self.shape, target)
            && self.results.iter().all(|view| view.fits(&shape, target))
            && shape.iter().product::<u64>() <= MAX_ELEMENTS / 2
    }

    /// Calls `plan` on as many images at a time as can be bound.
    fn in_batches(
        mut self,
        op: &OpSpec,
        target: &Target,
        mut plan: impl FnMut(&Self) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        let count = self.shape[0];
        // A later batch may start anywhere after the alignment of a binding.
        let mut tighter = target.clone();
        tighter.max_binding_bytes = target.window_bytes() - target.binding_alignment;
        while !self.fits(&tighter) {
            if self.shape[0] == 1 {
                return spec::decline(op, "an image that spans more than one binding");
            }
            self.shape[0] = self.shape[0].div_ceil(2);
        }
        let each = self.shape[0];
        for first in (0..count).step_by(each as usize) {
            let mut batch = self.clone();
            batch.shape[0] = each.min(count - first);
            for view in batch.results.iter_mut().chain([&mut batch.x]) {
                view.offset += view.strides[0] * first as i64;
            }
            plan(&batch)?;
        }
        Ok(())
    }
}

pub(crate) fn convolve(recorder: &mut Recorder<'_>, op: &OpSpec) -> Result<(), DeviceError> {
    let own = ["stride", "padding", "dilation", "groups", "channels_last"];
    op.only_attrs(&[&epilogue::ATTRIBUTES[..], &own].concat())?;
    let ([x, weight], _) = spec::operands(op)?;
    let &[filters, channels, down, across] = &weight.shape[..] else {
        return spec::decline(op, "this number of axes");
    };
    let (epilogue, operands) = Epilogue::of(op, x.dtype)?;
    let images = Images::of(op, [down as u64, across as u64], pair(op, "padding", 0)?, operands)?;
    let groups = op.int("groups").unwrap_or(1).max(1) as u64;
    let suits = images.channels == filters as u64
        && images.channels.is_multiple_of(groups)
        && groups.checked_mul(channels as u64) == Some(images.shape[1]);
    spec::require(op, suits, "weights of `[out, c / groups, kh, kw]`")?;
    let (view, target) = (View::of(Resource::Input(1), weight), recorder.target);
    let is_direct = channels == 1 && direct::suits(images.sliding);
    if !view.fits(&[filters, channels, down, across].map(|it| it as u64), target) {
        return spec::decline(op, "weights that span more than one binding");
    }
    images.in_batches(op, target, |images| match is_direct {
        true => direct::plan(recorder, images, Combine::Weigh(&view), &epilogue),
        false => matmul::convolve(recorder, op, images, (&view, groups), &epilogue),
    })
}

pub(crate) fn pool(recorder: &mut Recorder<'_>, op: &OpSpec) -> Result<(), DeviceError> {
    let own = ["window", "ceil_mode", "count_padding", "channels_last"];
    op.only_attrs(&[own, ["stride", "dilation", "before", "after"]].concat())?;
    let ([x], out) = spec::operands(op)?;
    let (before, after) = (pair(op, "before", 0)?, pair(op, "after", 0)?);
    let images = Images::of(op, pair(op, "window", 1)?, before, Vec::new())?;
    let suits = out.dtype == x.dtype && images.channels == images.shape[1];
    spec::require(op, suits, "an output with the dtype and the channels of its input")?;
    if !direct::suits(images.sliding) {
        return spec::decline(op, "a window of this size");
    }
    let combine = match op.name.as_str() {
        "max_pool" => Combine::Greatest,
        _ if op.flag("count_padding") => Combine::Mean([before, after]),
        _ => Combine::Mean([[0; 2]; 2]),
    };
    let target = recorder.target;
    images.in_batches(op, target, |images| {
        direct::plan(recorder, images, combine, &Epilogue::default())
    })
}
