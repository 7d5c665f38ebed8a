//! The sliding windows of convolution and pooling.

use registry_core::DType;
use registry_runtime::{Attrs, Device, Tensor};

use super::Call;
use super::tensors::{count, lengths, positions};
use crate::stop::{Result, invalid, unsupported};

/// Each list has an entry for each spatial axis.
pub(super) struct Window {
    pub size: Vec<usize>,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub before: Vec<usize>,
    pub after: Vec<usize>,
}

/// The axes of `[batch, channels, ..]` after those two.
pub(super) fn spatial(shape: &[usize]) -> Result<&[usize]> {
    match shape {
        [_, _, spatial @ ..] if !spatial.is_empty() => Ok(spatial),
        _ => invalid(format!("it needs at least 3 axes, not {shape:?}")),
    }
}

/// An attribute of `len` lengths, none of which is less than its default.
pub(super) fn sizes(c: &Call<'_>, name: &str, len: usize, default: usize) -> Result<Vec<usize>> {
    let list = c.ints(name)?.filter(|list| !list.is_empty());
    let list = list.map_or(Ok(vec![default; len]), |list| lengths(&list))?;
    match list.len() == len && list.iter().all(|&it| it >= default) {
        true => Ok(list),
        false => {
            invalid(format!("`{name}` must be {len} numbers of at least {default}, not {list:?}"))
        }
    }
}

impl Window {
    /// A window of `size`, with the node's strides, dilations and explicit padding.
    pub fn explicit(c: &Call<'_>, size: &[usize], rank: usize) -> Result<Self> {
        if size.len() != rank || size.contains(&0) {
            return invalid(format!("the window {size:?} doesn't suit {rank} spatial axes"));
        }
        let (stride, dilation) = (sizes(c, "strides", rank, 1)?, sizes(c, "dilations", rank, 1)?);
        let mut before = match c.text("auto_pad", "")? {
            "" | "NOTSET" => sizes(c, "pads", 2 * rank, 0)?,
            _ => vec![0; 2 * rank],
        };
        Ok(Self { size: size.to_vec(), stride, dilation, after: before.split_off(rank), before })
    }

    /// As [`explicit`](Self::explicit), with the padding that `auto_pad` gives for `image`.
    pub fn over(c: &Call<'_>, size: &[usize], image: &[usize]) -> Result<Self> {
        let (mut window, mode) = (Self::explicit(c, size, image.len())?, c.text("auto_pad", "")?);
        for (axis, &len) in image.iter().enumerate().filter(|_| mode.starts_with("SAME")) {
            let last = len.div_ceil(window.stride[axis]).saturating_sub(1) * window.stride[axis];
            window.share(
                axis,
                (last + window.span(axis)).saturating_sub(len),
                mode == "SAME_UPPER",
            );
        }
        Ok(window)
    }

    /// Divides padding between the two ends of an axis.
    pub fn share(&mut self, axis: usize, total: usize, odd_one_after: bool) {
        self.before[axis] = if odd_one_after { total / 2 } else { total - total / 2 };
        self.after[axis] = total - self.before[axis];
    }

    pub fn span(&self, axis: usize) -> usize {
        (self.size[axis] - 1) * self.dilation[axis] + 1
    }

    pub fn attrs(&self) -> Attrs {
        let Self { stride, dilation, before, after, .. } = self;
        let lists =
            [("stride", stride), ("dilation", dilation), ("before", before), ("after", after)];
        lists.into_iter().fold(Attrs::new(), |attrs, (name, list)| attrs.with(name, &list[..]))
    }

    /// How many places it takes along each axis of `image`.
    pub fn places(&self, image: &[usize], rounds_up: bool) -> Result<Vec<usize>> {
        let places = |axis: usize| {
            let (end, stride) = (self.before[axis] + image[axis], self.stride[axis]);
            let Some(room) = (end + self.after[axis]).checked_sub(self.span(axis)) else {
                return invalid(format!("the window {:?} doesn't fit {image:?}", self.size));
            };
            // A window that would begin in the padding at the end is left out.
            Ok(room / stride
                + 1
                + usize::from(
                    rounds_up
                        && !room.is_multiple_of(stride)
                        && room.div_ceil(stride) * stride < end,
                ))
        };
        (0..image.len()).map(places).collect()
    }

    /// For `[taps, places]`: the coordinate on one axis of the image, which may be outside it.
    pub fn coordinates(&self, device: &Device, places: &[usize], axis: usize) -> Result<Tensor> {
        let scaled = |shape: &[usize], side: usize, step: usize| {
            let all = positions(device, count(shape), side, 2)?;
            Result::<_>::Ok(map!(
                "a / b % c * d",
                all,
                count(&shape[axis + 1..]),
                shape[axis],
                step
            ))
        };
        let (tap, place) =
            (scaled(&self.size, 0, self.dilation[axis])?, scaled(places, 1, self.stride[axis])?);
        Ok(map!("a + b - c", tap, place, self.before[axis]))
    }

    /// For `[taps, places]`: the position in the flattened image, and whether it is inside the image.
    /// Those outside have the position 0.
    pub fn taps(
        &self,
        device: &Device,
        image: &[usize],
        places: &[usize],
    ) -> Result<(Tensor, Tensor)> {
        if i32::try_from(count(image)).is_err() {
            return unsupported(format!("{image:?} has more positions than i32 counts"));
        }
        let (mut flat, mut inside) =
            (device.zeros(DType::I32, [1, 1])?, device.full(DType::Bool, [1, 1], 1.0)?);
        for (axis, &len) in image.iter().enumerate() {
            let at = self.coordinates(device, places, axis)?;
            (flat, inside) =
                (map!("a * b + c", flat, len, at), map!("a && b >= 0 && b < c", inside, at, len));
        }
        Ok((op!("where", inside, flat, 0), inside))
    }
}
