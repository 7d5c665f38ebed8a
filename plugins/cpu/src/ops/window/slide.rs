//! How a window moves along one axis.

use std::ops::Range;

use registry_core::{Attr, DeviceError, OpSpec};

use crate::ops::decline;

/// The attributes that say how a window moves, for three spatial axes. An op that has fewer gets
/// leading axes of one element.
pub struct Settings {
    pub stride: [usize; 3],
    pub dilation: [usize; 3],
    pub before: [usize; 3],
    pub after: [usize; 3],
}

/// The attribute `name`, which has an integer of at least `least` for each spatial axis.
pub fn sizes(op: &OpSpec, name: &str, least: usize) -> Result<[usize; 3], DeviceError> {
    let (mut sizes, rank) = ([least; 3], op.outputs[0].shape.len());
    let given = match op.attrs.get(name) {
        Some(Attr::Ints(given)) if (3..=5).contains(&rank) && given.len() == rank - 2 => given,
        _ => return Err(decline(op, &format!("without `{name}` for each spatial axis"))),
    };
    for (size, &given) in sizes[5 - rank..].iter_mut().zip(given) {
        let given = usize::try_from(given).ok().filter(|&given| given >= least);
        *size = given.ok_or_else(|| decline(op, &format!("with such a `{name}`")))?;
    }
    Ok(sizes)
}

impl Settings {
    pub const ATTRS: [&str; 5] = ["stride", "dilation", "padding", "before", "after"];

    pub fn new(op: &OpSpec) -> Result<Self, DeviceError> {
        if op.inputs.iter().any(|input| input.shape.len() != op.outputs[0].shape.len()) {
            return Err(decline(op, "of operands of different ranks"));
        }
        let [before, after] =
            if op.name == "conv2d" { ["padding"; 2] } else { ["before", "after"] };
        Ok(Self {
            stride: sizes(op, "stride", 1)?,
            dilation: sizes(op, "dilation", 1)?,
            before: sizes(op, before, 0)?,
            after: sizes(op, after, 0)?,
        })
    }

    pub fn slides(&self, taps: &[usize]) -> [Slide; 3] {
        [0, 1, 2].map(|axis| Slide {
            taps: taps[axis],
            stride: self.stride[axis],
            dilation: if taps[axis] == 1 { 1 } else { self.dilation[axis] },
            origin: -(self.before[axis] as i128),
        })
    }
}

/// Tap `t` of the window in place `p` is at `origin + p * stride + t * dilation` in the image.
#[derive(Clone, Copy)]
pub struct Slide {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub origin: i128,
}

impl Slide {
    pub fn position(&self, place: usize, tap: usize) -> i128 {
        self.origin + place as i128 * self.stride as i128 + tap as i128 * self.dilation as i128
    }

    /// The positions from the first that these windows take to the last.
    pub fn span(&self, places: &Range<usize>) -> Range<i128> {
        self.position(places.start, 0)
            ..self.position(places.end - 1, self.taps.saturating_sub(1)) + 1
    }
}

/// Which of `count` positions, `step` apart from `first`, lie in `bounds`.
pub fn within(first: i128, step: usize, count: usize, bounds: Range<i128>) -> Range<usize> {
    let below = |bound: i128| {
        let distance = u64::try_from((bound - first).max(0)).unwrap_or(u64::MAX);
        distance.div_ceil(step as u64).min(count as u64) as usize
    };
    below(bounds.start)..below(bounds.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn within_agrees_with_trying_each_position() {
        for (first, step) in (-12..12).flat_map(|first| [1, 2, 5].map(|step| (first, step))) {
            let inside = (0..4).filter(|at| (0..7).contains(&(first + (at * step) as i128)));
            assert!(inside.eq(within(first, step, 4, 0..7)), "from {first} by {step}");
        }
    }
}
