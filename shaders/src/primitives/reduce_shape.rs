//! Decides how a reduction is spread over a device.

use std::cmp::Reverse;

use crate::Target;
use crate::codegen::{THREADS, Walk, lanes_for};
use crate::space::Space;

/// Steps that an invocation loads before it combines any, when they are vectors and when not.
const VECTOR_UNROLL: u64 = 4;
const SCALAR_UNROLL: u64 = 8;
/// The most steps for one invocation. It bounds rounding error, since all else is a tree.
const MOST_STEPS: u64 = 256;
/// Up to this many elements, a second launch costs more than it saves.
const SMALL: u64 = 1 << 15;
/// Assumed when the API doesn't say. Too high a guess costs little on a smaller device.
const USUAL_COMPUTE_UNITS: u32 = 128;

/// Which way neighbouring lanes and invocations lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    /// Along the reduced axes.
    Rows,
    /// Along the kept axes.
    Columns,
}

/// Orders and merges the axes so that the largest input is read in the order of its memory. View 0
/// is the output. Returns the direction, and the new number of kept axes.
pub(super) fn arrange(space: &mut Space, kept: usize) -> (Direction, usize) {
    let moves = |strides: &[i64], axis: usize| strides[axis] != 0 && space.shape[axis] > 1;
    let inputs = space.views[1..].iter().filter(|view| view.resource.is_some());
    let largest = inputs.rev().max_by_key(|view| {
        let axes = (0..space.rank()).filter(|&axis| moves(&view.strides, axis));
        axes.fold(1u64, |count, axis| count.saturating_mul(space.shape[axis]))
    });
    let step = |axis: usize| match largest {
        Some(view) if moves(&view.strides, axis) => view.strides[axis].unsigned_abs(),
        _ => u64::MAX,
    };
    let least = |axes: std::ops::Range<usize>| axes.map(step).min().unwrap_or(u64::MAX);
    let columns = least(0..kept) < least(kept..space.rank());
    let mut order: Vec<usize> = (0..space.rank()).collect();
    order[kept..].sort_by_key(|&axis| Reverse(step(axis)));
    if columns {
        order[..kept].sort_by_key(|&axis| Reverse(step(axis)));
    }
    space.permute(&order);
    space.coalesce(kept..space.rank());
    (if columns { Direction::Columns } else { Direction::Rows }, space.coalesce(0..kept))
}

/// How one launch shares out the work. A *step* is one invocation's lanes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub direction: Direction,
    pub kept_lanes: usize,
    pub reduced_lanes: usize,
    /// Invocations of a workgroup that share an output, a power of two.
    pub segment_size: u64,
    pub unroll: u64,
    /// Workgroups that cover the outputs once.
    pub blocks: u64,
    /// Workgroups that share an output. If several, another pass combines their totals.
    pub parts: u64,
    /// Reduced elements in a part.
    pub span: u64,
}

/// Several lanes pay only if they make vector loads, and there are more loads than invocations.
fn useful_lanes(space: &Space, kept: usize, direction: Direction) -> usize {
    let inputs = &space.views[1..];
    let axes = if direction == Direction::Rows { kept..space.rank() } else { 0..kept };
    let wide = Walk::new("", space, axes, lanes_for(inputs));
    let vectors = inputs.iter().any(|view| wide.access(view, &space.shape).is_vector());
    if vectors && space.count(0..space.rank()) > 4 * THREADS { wide.lanes } else { 1 }
}

impl Shape {
    pub fn choose(space: &Space, kept: usize, direction: Direction, target: &Target) -> Self {
        let lanes = useful_lanes(space, kept, direction);
        let (kept_lanes, reduced_lanes) =
            if direction == Direction::Rows { (1, lanes) } else { (lanes, 1) };
        let slots = space.count(0..kept).div_ceil(kept_lanes as u64);
        let steps = space.count(kept..space.rank()).div_ceil(reduced_lanes as u64);
        let units = u64::from(target.compute_units.unwrap_or(USUAL_COMPUTE_UNITS).max(1));

        // Eight neighbours along a row, or 32 across columns, keep each load contiguous.
        let (mut segment_size, least_segment_size) = match direction {
            Direction::Rows => (THREADS, 8),
            Direction::Columns => (THREADS / slots.min(32).next_power_of_two(), 1),
        };
        segment_size = segment_size.min(steps.next_power_of_two());
        while segment_size > least_segment_size
            && steps < segment_size * 8
            && slots * segment_size / 2 >= units * 2048
        {
            segment_size /= 2;
        }
        let blocks = slots.div_ceil(THREADS / segment_size);

        let each = steps.div_ceil(segment_size);
        let idle = blocks < units * 16 && each > 32 && space.count(0..space.rank()) > SMALL;
        let wanted = if idle { (units * 64).div_ceil(blocks).min(each / 16) } else { 1 };
        let unroll = match (each, lanes) {
            (..=2, _) | (..=4, 1) => 1,
            (_, 1) => SCALAR_UNROLL,
            _ => VECTOR_UNROLL,
        };
        let each = each.div_ceil(wanted).next_multiple_of(unroll).min(MOST_STEPS);
        let parts = steps.div_ceil(each * segment_size);
        let span = each * segment_size * reduced_lanes as u64;
        Self { direction, kept_lanes, reduced_lanes, segment_size, unroll, blocks, parts, span }
    }
}
