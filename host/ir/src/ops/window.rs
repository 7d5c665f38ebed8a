//! The sliding windows of convolution and pooling.

use registry_core::Attr;

use super::{Attribute, Signature, list};
use crate::Result;
use crate::layout::Shape;
use crate::program::Val;

pub(super) const STRIDE: Attribute = Attribute::new("stride", "1");
pub(super) const DILATION: Attribute = Attribute::new("dilation", "1");
pub(super) const BEFORE: Attribute = Attribute::new("before", "0");
pub(super) const AFTER: Attribute = Attribute::new("after", "0");
pub(super) const CHANNELS_LAST: Attribute = Attribute::new("channels_last", "false");

/// How a window moves. Each list has an entry for each spatial axis.
#[derive(Clone)]
pub(super) struct Window {
    pub taps: Shape,
    pub stride: Shape,
    pub dilation: Shape,
    pub before: Shape,
    pub after: Shape,
}

/// The number of spatial axes in the first input, `[n, c, ..]`.
pub(super) fn spatial_rank(signature: &Signature<'_>) -> Result<usize> {
    match &signature.inputs[0].shape {
        shape if (3..=5).contains(&shape.len()) => Ok(shape.len() - 2),
        shape => Err(signature.shape_error(format!(
            "x has the shape {shape:?}, but must be [n, c] and then 1 to 3 spatial axes"
        ))),
    }
}

/// The order in which the output has the axes of `[n, c, ..]`, which are `rank` in all.
pub(super) fn output_order(signature: &Signature<'_>, rank: usize) -> Result<Shape> {
    let mut order: Shape = (0..rank).collect();
    if signature.flag("channels_last")? {
        order[1..].rotate_left(1);
    }
    Ok(order)
}

impl Window {
    /// A window of `taps`, which moves as the call's attributes say.
    pub fn new(signature: &Signature<'_>, taps: &[usize]) -> Result<Self> {
        let sizes = |name, least| signature.sizes(name, taps.len(), least);
        let [before, after] =
            if signature.has("padding") { ["padding"; 2] } else { ["before", "after"] };
        Ok(Self {
            taps: Shape::from_slice(taps),
            stride: sizes("stride", 1)?,
            dilation: sizes("dilation", 1)?,
            before: sizes(before, 0)?,
            after: sizes(after, 0)?,
        })
    }

    pub fn rank(&self) -> usize {
        self.taps.len()
    }

    /// The elements from the first tap to the last.
    pub fn reach(&self, axis: usize) -> Option<usize> {
        self.taps[axis].checked_sub(1)?.checked_mul(self.dilation[axis])?.checked_add(1)
    }

    /// The elements that `places` windows span together.
    pub fn span(&self, axis: usize, places: usize) -> Option<usize> {
        places.checked_sub(1)?.checked_mul(self.stride[axis])?.checked_add(self.reach(axis)?)
    }

    /// In how many places the window fits along each of `extents`. With `ceil`, the last may reach past
    /// the padding, as long as it starts before the padding does.
    pub fn places(
        &self,
        signature: &Signature<'_>,
        extents: &[usize],
        ceil: bool,
    ) -> Result<Shape> {
        let places = |axis: usize| {
            let (stride, end) = (self.stride[axis], extents[axis].checked_add(self.before[axis])?);
            let room = end.checked_add(self.after[axis])?.checked_add(if ceil {
                stride - 1
            } else {
                0
            })?;
            let moves = room.checked_sub(self.reach(axis)?)? / stride;
            Some(moves + usize::from(!ceil || moves * stride < end))
        };
        (0..self.rank()).map(places).collect::<Option<_>>().ok_or_else(|| {
            let Self { taps, dilation, before, after, .. } = self;
            signature.shape_error(format!(
                "a window of {taps:?} with dilation {dilation:?} doesn't fit {extents:?} with padding \
                 {before:?} before and {after:?} after"
            ))
        })
    }

    /// Every window along spatial `axis` of the padded `x`, as an overlapping view. The spatial axis
    /// counts `places`, and a new last axis counts the taps.
    pub fn unfold(&self, x: &Val, axis: usize, places: usize) -> Val {
        let mut layout = x.layout.narrow(2 + axis, 0, places, self.stride[axis] as isize);
        // A step along an axis of length 1 is never taken, and may be too long to represent.
        let step = if self.taps[axis] == 1 { 0 } else { self.dilation[axis] as isize };
        layout.shape.push(self.taps[axis]);
        layout.strides.push(x.layout.strides[2 + axis] * step);
        x.with(layout)
    }

    /// The attributes that say how it moves, as a backend is offered them.
    pub fn attrs(&self) -> Vec<(&'static str, Attr)> {
        vec![
            ("stride", list(&self.stride)),
            ("dilation", list(&self.dilation)),
            ("before", list(&self.before)),
            ("after", list(&self.after)),
        ]
    }
}
