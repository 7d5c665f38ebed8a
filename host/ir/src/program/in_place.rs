//! Decides which steps may overwrite their input, and adds the copies that keep values immutable.
//!
//! A step that updates a value in place gets a copy of it first, unless that step is the value's last
//! use. State is the exception that callers ask for: its new value must end up in its old buffer.

use registry_core::Primitive;

use super::{Program, Val, ValueId, Work};

/// Adds the copies that `program` needs. Returns the values that must be made directly in the buffer
/// of a state input, each with that input's position.
pub(super) fn resolve(program: &mut Program) -> Vec<(ValueId, usize)> {
    let (mut state, mut results) =
        (std::mem::take(&mut program.state), std::mem::take(&mut program.results));
    separate_state(program, &mut state, &mut results);
    copy_before_overwriting(program, &state, &results);
    leave_state_buffers(program, &mut state, &mut results);
    let pinned = return_state(program, &state, &results);
    (program.state, program.results) = (state, results);
    pinned
}

type State = [(usize, Val)];

fn append_copy(program: &mut Program, val: &mut Val) {
    let (step, copy) = program.copy_step(val);
    if !copy.is_empty() {
        program.steps.push(step);
    }
    *val = copy;
}

/// A flag for each value, set for those in `values`.
fn flags(program: &Program, values: impl IntoIterator<Item = ValueId>) -> Vec<bool> {
    let mut flags = vec![false; program.values.len()];
    values.into_iter().for_each(|value| flags[value] = true);
    flags
}

/// Unless a state is unchanged, gives its new value a whole buffer that no input, other state or
/// result shares.
fn separate_state(program: &mut Program, state: &mut State, results: &mut [Val]) {
    let mut taken = flags(program, program.inputs.iter().copied());
    let mut is_state = flags(program, state.iter().map(|(input, _)| program.inputs[*input]));
    for (input, new) in state {
        let (value, unchanged) = (new.value, new.value == program.inputs[*input]);
        if !program.fills(new) || (taken[value] && !unchanged) {
            append_copy(program, new);
        } else {
            (taken[value], is_state[value]) = (true, true);
        }
    }
    for result in results.iter_mut().filter(|result| is_state[result.value]) {
        append_copy(program, result);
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

fn copy_before_overwriting(program: &mut Program, state: &State, results: &[Val]) {
    let mut last = last_reads(program, state.iter().map(|(_, new)| new).chain(results));
    let writable = flags(program, state.iter().map(|(input, _)| program.inputs[*input]));
    for &input in program.inputs.iter().filter(|&&input| !writable[input]) {
        last[input] = usize::MAX;
    }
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

/// The alias root of each value: the value that first owned its buffer, before in-place steps reused
/// it.
pub(super) fn roots(program: &Program) -> Vec<ValueId> {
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

/// Copies out any new state or result that in-place steps left in the buffer of another state.
fn leave_state_buffers(program: &mut Program, state: &mut State, results: &mut [Val]) {
    let roots = roots(program);
    let is_state = flags(program, state.iter().map(|(input, _)| program.inputs[*input]));
    let states = state.iter_mut().map(|(input, new)| (Some(*input), new));
    for (own, val) in states.chain(results.iter_mut().map(|result| (None, result))) {
        let root = roots[val.value];
        if is_state[root] && own.map(|input| program.inputs[input]) != Some(root) {
            append_copy(program, val);
        }
    }
}

/// The last step that reads each buffer, counted from 1, by the buffer's alias root.
pub(super) fn busy_until(program: &Program, roots: &[ValueId], kept: &[Val]) -> Vec<usize> {
    let mut busy = vec![0; roots.len()];
    for (value, last) in last_reads(program, kept).into_iter().enumerate() {
        busy[roots[value]] = last.max(busy[roots[value]]);
    }
    busy
}

/// Gets each state's new value into its old buffer: directly if the old value is dead by then, and
/// otherwise by a last copy.
fn return_state(program: &mut Program, state: &State, results: &[Val]) -> Vec<(ValueId, usize)> {
    let roots = roots(program);
    let busy = busy_until(program, &roots, results);
    let mut made_by = vec![None; roots.len()];
    for (position, step) in program.steps.iter().enumerate() {
        step.outputs.iter().for_each(|output| made_by[output.value] = Some(position));
    }
    let mut pinned = Vec::new();
    for &(input, ref new) in state {
        let (old, root) = (program.inputs[input], roots[new.value]);
        let Some(position) = made_by[root] else { continue };
        let step = &program.steps[position];
        let in_old = |input: &Val| roots.get(input.value) == Some(&old);
        let mut reads = step.inputs.iter().enumerate().filter(|(_, input)| in_old(input));
        // A map can overwrite an input that it reads element for element.
        let same_elements = match (&step.work, reads.next(), reads.next()) {
            (Work::Primitive(Primitive::Map { .. }), Some((operand, read)), None) => {
                program.fills(read).then_some(operand)
            }
            _ => None,
        };
        if busy[old] <= position {
            pinned.push((root, input));
        } else if busy[old] == position + 1 && same_elements.is_some() {
            program.steps[position].outputs[0].in_place = same_elements;
        } else {
            let mut last = new.clone();
            append_copy(program, &mut last);
            pinned.push((last.value, input));
        }
    }
    pinned
}
