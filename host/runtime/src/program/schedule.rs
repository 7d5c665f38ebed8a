//! Gives each value of a program a buffer.
//!
//! Values are immutable, so one that is updated in place is copied first unless this is its last
//! use. State is the exception that callers ask for: its new value must end up in its old buffer.

use registry_core::Primitive;
use registry_core::ext::Slot;
use rustc_hash::FxHashMap;

use super::{Program, Val, ValueId, Work};

/// Where a program's values live.
pub(super) struct Schedule {
    /// The inputs, then the buffers that the caller keeps, then scratch.
    pub slots: Vec<Slot>,
    /// Where scratch begins.
    pub scratch: usize,
    /// The slot of each value that is used.
    pub slot_of: Vec<usize>,
}

/// Schedules `program`, adding the copies that it needs. Input `i` is state if there is a
/// `state[i]`, which is its new value. `results` may be moved to copies.
pub(super) fn schedule(
    program: &mut Program,
    mut state: Vec<Val>,
    results: &mut [Val],
) -> Schedule {
    separate_state(program, &mut state, results);
    copy_before_overwriting(program, &state, results);
    leave_state_buffers(program, &mut state, results);
    let pinned = return_state(program, &state, results);
    assign(program, pinned, results)
}

fn append_copy(program: &mut Program, val: &mut Val) {
    let (step, copy) = program.copy_step(val);
    if !copy.is_empty() {
        program.steps.push(step);
    }
    *val = copy;
}

/// Makes each state's new value a whole buffer that is nothing else, unless it is unchanged.
fn separate_state(program: &mut Program, state: &mut [Val], results: &mut [Val]) {
    for position in 0..state.len() {
        let value = state[position].value;
        let unchanged = value == program.inputs[position];
        let taken = program.inputs.contains(&value)
            || state[..position].iter().any(|other| other.value == value);
        if !program.fills(&state[position]) || (taken && !unchanged) {
            append_copy(program, &mut state[position]);
        }
    }
    for result in results {
        let value = result.value;
        if state.iter().zip(&program.inputs).any(|(new, &old)| new.value == value || old == value) {
            append_copy(program, result);
        }
    }
}

/// The last step that reads each value, counted from 1, or `usize::MAX` for those in `kept`.
fn last_reads<'a>(program: &Program, kept: impl IntoIterator<Item = &'a Val>) -> Vec<usize> {
    let mut last = vec![0; program.values.len()];
    for (position, step) in program.steps.iter().enumerate() {
        step.inputs.iter().for_each(|input| last[input.value] = position + 1);
    }
    kept.into_iter().for_each(|val| last[val.value] = usize::MAX);
    last
}

fn copy_before_overwriting(program: &mut Program, state: &[Val], results: &[Val]) {
    let mut last = last_reads(program, state.iter().chain(results));
    program.inputs[state.len()..].iter().for_each(|&read_only| last[read_only] = usize::MAX);
    for (position, mut step) in std::mem::take(&mut program.steps).into_iter().enumerate() {
        for input in step.outputs.iter().filter_map(|output| output.in_place) {
            let target = &step.inputs[input];
            let uses = step.inputs.iter().filter(|other| other.value == target.value).count();
            if uses > 1 || last[target.value] != position + 1 || !program.fills(target) {
                let (copy_step, copy) = program.copy_step(target);
                program.steps.push(copy_step);
                step.inputs[input] = copy;
            }
        }
        program.steps.push(step);
    }
}

/// For each value, the first of the values that hand one buffer down to it in place.
fn roots(program: &Program) -> Vec<ValueId> {
    let mut roots: Vec<ValueId> = (0..program.values.len()).collect();
    for step in &program.steps {
        for output in &step.outputs {
            if let Some(input) = output.in_place {
                roots[output.value] = roots[step.inputs[input].value];
            }
        }
    }
    roots
}

/// Copies out whatever ended up in the buffer of a state that it is not the new value of.
fn leave_state_buffers(program: &mut Program, state: &mut [Val], results: &mut [Val]) {
    let (roots, old) = (roots(program), program.inputs[..state.len()].to_vec());
    let own = old.iter().map(Some).chain(std::iter::repeat(None));
    for (val, own) in state.iter_mut().chain(results).zip(own) {
        let root = roots[val.value];
        if old.contains(&root) && own != Some(&root) {
            append_copy(program, val);
        }
    }
}

/// When each buffer is last used, by its root.
fn busy_until(program: &Program, roots: &[ValueId], kept: &[Val]) -> Vec<usize> {
    let mut busy = vec![0; roots.len()];
    for (value, last) in last_reads(program, kept).into_iter().enumerate() {
        busy[roots[value]] = last.max(busy[roots[value]]);
    }
    busy
}

/// Gets each state's new value into its old buffer: directly if the old value is finished with by
/// then, else by a last copy. Returns the values that must be made in an input's slot.
fn return_state(program: &mut Program, state: &[Val], results: &[Val]) -> Vec<(ValueId, usize)> {
    let roots = roots(program);
    let busy = busy_until(program, &roots, results);
    let made_by: FxHashMap<ValueId, usize> = (program.steps.iter().enumerate())
        .flat_map(|(position, step)| {
            step.outputs.iter().map(move |output| (output.value, position))
        })
        .collect();
    let mut pinned = Vec::new();
    for (slot, new) in state.iter().enumerate() {
        let (old, root) = (program.inputs[slot], roots[new.value]);
        let Some(&position) = made_by.get(&root) else { continue };
        let step = &program.steps[position];
        let in_old = |input: &Val| roots.get(input.value) == Some(&old);
        let mut reads = step.inputs.iter().enumerate().filter(|(_, input)| in_old(input));
        let same_elements = match (&step.work, reads.next(), reads.next()) {
            (Work::Primitive(Primitive::Map { .. }), Some((input, read)), None) => {
                program.fills(read).then_some(input)
            }
            _ => None,
        };
        if busy[old] <= position {
            pinned.push((root, slot));
        } else if busy[old] == position + 1 && same_elements.is_some() {
            program.steps[position].outputs[0].in_place = same_elements;
        } else {
            let mut last = new.clone();
            append_copy(program, &mut last);
            pinned.push((last.value, slot));
        }
    }
    pinned
}

fn assign(program: &Program, pinned: Vec<(ValueId, usize)>, results: &[Val]) -> Schedule {
    const NONE: usize = usize::MAX;
    let roots = roots(program);
    let busy = busy_until(program, &roots, results);
    let mut slot_of = vec![NONE; roots.len()];
    let mut slots = Vec::new();
    let kept = program.inputs.iter().copied().chain(results.iter().map(|val| roots[val.value]));
    for value in kept {
        if slot_of[value] == NONE {
            slot_of[value] = slots.len();
            slots.push(program.values[value]);
        }
    }
    pinned.into_iter().for_each(|(value, slot)| slot_of[value] = slot);

    let scratch = slots.len();
    // Only buffers of exactly the same length are shared, so every output fills its buffer.
    let mut free: FxHashMap<Slot, Vec<usize>> = FxHashMap::default();
    let mut freed = vec![false; roots.len()];
    for (position, step) in program.steps.iter().enumerate() {
        let outputs = step.outputs.iter().map(|output| roots[output.value]);
        for root in outputs.clone() {
            if slot_of[root] == NONE {
                let kind = program.values[root];
                slot_of[root] = free.get_mut(&kind).and_then(Vec::pop).unwrap_or_else(|| {
                    slots.push(kind);
                    slots.len() - 1
                });
            }
        }
        for root in step.inputs.iter().map(|input| roots[input.value]).chain(outputs) {
            if slot_of[root] >= scratch && busy[root] <= position + 1 && !freed[root] {
                freed[root] = true;
                free.entry(program.values[root]).or_default().push(slot_of[root]);
            }
        }
    }
    let slot_of = roots.iter().map(|&root| slot_of[root]).collect();
    Schedule { slots, scratch, slot_of }
}
