//! Cuts a long graph into segments, each of which becomes a module.
//!
//! The time that XLA takes grows with the square of a module's size, so modules of a bounded size
//! keep it in proportion to the graph's. Segments that are alike, as a model's layers may be, also
//! share one executable.

use std::collections::BTreeMap;
use std::ops::Range;

use registry_core::ext::{GraphSpec, Slot, Step};
use registry_core::{OpSpec, Primitive};
use rustc_hash::FxHashMap;

use super::view;

/// The size of a segment, in expression nodes.
const SEGMENT_SIZE: usize = 2048;
/// What a step counts as, besides its expression.
const STEP_SIZE: usize = 8;

/// Where a segment finds one of its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// This input of the whole graph.
    Input(usize),
    /// This output of the whole graph.
    Output(usize),
    /// A buffer that passes from one segment to later ones.
    Carried(usize),
}

/// A run of steps, as a graph of its own.
pub struct Segment {
    /// It has no ops: its steps refer to those of the whole graph.
    pub graph: GraphSpec,
    pub inputs: Vec<Location>,
    pub outputs: Vec<Location>,
    /// The carried buffers that it is the first to use.
    pub created: Vec<(usize, Slot)>,
    /// Those that it is the last to use.
    pub released: Vec<usize>,
}

/// The segments of `graph`, in order.
pub fn segments(graph: &GraphSpec) -> Vec<Segment> {
    let inputs = graph.inputs.iter().enumerate().map(|(at, &slot)| (slot, Location::Input(at)));
    let outputs = graph.outputs.iter().enumerate().map(|(at, &slot)| (slot, Location::Output(at)));
    let callers: FxHashMap<usize, Location> = inputs.chain(outputs).collect();
    let (slots, steps) = one_slot_a_value(graph, |slot| callers.contains_key(&slot));

    // The first and the last step that uses each slot.
    let mut lifetimes = vec![(usize::MAX, 0); slots.len()];
    for (at, step) in steps.iter().enumerate() {
        for &slot in step.inputs.iter().chain(&step.outputs) {
            lifetimes[slot] = (lifetimes[slot].0.min(at), at);
        }
    }

    let segment = |range: Range<usize>| {
        let mut own = GraphSpec::default();
        own.steps = steps[range.clone()].to_vec();
        // Slots are numbered by first use, so that segments which are alike give the same text.
        let (mut numbers, mut used) = (BTreeMap::new(), Vec::new());
        for step in &mut own.steps {
            let reads = step.inputs.iter_mut().map(|slot| (slot, false));
            for (slot, writes) in reads.chain(step.outputs.iter_mut().map(|slot| (slot, true))) {
                *slot = *numbers.entry(*slot).or_insert_with(|| {
                    used.push((*slot, false));
                    used.len() - 1
                });
                used[*slot].1 |= writes;
            }
        }
        let (mut inputs, mut outputs, mut created, mut released) = (vec![], vec![], vec![], vec![]);
        for (number, &(slot, is_written)) in used.iter().enumerate() {
            own.slots.push(slots[slot]);
            let (is_first, is_last) =
                (range.contains(&lifetimes[slot].0), range.contains(&lifetimes[slot].1));
            let (location, is_kept) = match (callers.get(&slot), is_first, is_last) {
                (Some(&location), ..) => (location, true),
                (None, true, true) => continue,
                (None, ..) => {
                    created.extend(is_first.then_some((slot, slots[slot])));
                    released.extend(is_last.then_some(slot));
                    (Location::Carried(slot), !is_last)
                }
            };
            if is_written && is_kept {
                own.outputs.push(number);
                outputs.push(location);
            } else {
                own.inputs.push(number);
                inputs.push(location);
            }
        }
        Segment { graph: own, inputs, outputs, created, released }
    };
    cuts(graph).into_iter().map(segment).collect()
}

/// The steps of each segment. They are about equal in size.
fn cuts(graph: &GraphSpec) -> Vec<Range<usize>> {
    let size = |op: &OpSpec| match &op.primitive {
        Some(Primitive::Map { expr } | Primitive::Reduce { expr, .. }) => {
            STEP_SIZE + expr.nodes.len()
        }
        _ => STEP_SIZE,
    };
    let sizes = graph.steps.iter().map(|step| size(&graph.ops[step.op]));
    let total: usize = sizes.clone().sum();
    let share = total.div_ceil(total.div_ceil(SEGMENT_SIZE).max(1));
    let (mut cuts, mut start, mut filled) = (Vec::new(), 0, 0);
    for (at, size) in sizes.enumerate() {
        filled += size;
        if filled >= share || at + 1 == graph.steps.len() {
            cuts.push(start..at + 1);
            (start, filled) = (at + 1, 0);
        }
    }
    cuts
}

/// Undoes the reuse of scratch slots, so that only live values pass between segments, each in a
/// slot of its own length. The caller's slots keep their numbers.
///
/// It walks backwards. A slot's value begins at the write that covers all that is read of it later.
fn one_slot_a_value(
    graph: &GraphSpec,
    is_callers: impl Fn(usize) -> bool,
) -> (Vec<Slot>, Vec<Step>) {
    let (mut slots, mut steps) = (graph.slots.clone(), graph.steps.clone());
    let mut live = vec![None; slots.len()];
    for step in steps.iter_mut().rev() {
        let op = &graph.ops[step.op];
        let writes = step.outputs.iter_mut().zip(&op.outputs).map(|operand| (operand, true));
        let reads = step.inputs.iter_mut().zip(&op.inputs).map(|operand| (operand, false));
        for ((slot, operand), is_write) in
            writes.chain(reads).filter(|((slot, _), _)| !is_callers(**slot))
        {
            let value = *live[*slot].get_or_insert_with(|| {
                slots.push(Slot::new(operand.dtype, 0));
                slots.len() - 1
            });
            let reach = view::reach(operand);
            if is_write && reach >= slots[value].len {
                live[*slot] = None;
            }
            slots[value].len = slots[value].len.max(reach);
            *slot = value;
        }
    }
    (slots, steps)
}
