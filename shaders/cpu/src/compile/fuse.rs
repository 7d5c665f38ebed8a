//! Superinstructions. A step costs its loads and its store, so one that does the work of two saves
//! nearly half. Results don't change: a fused product is still rounded before it is added.

use registry_wgsl_lower::Op;

use super::node::{Action, Form, Function, Node, Register, Work};
use crate::handlers::{InstructionSet, fused};

/// Merges each node whose result varies, and is read once, into the node that reads it, where there
/// is a handler for the pair.
pub fn fuse(function: &mut Function, varies: &[bool], set: InstructionSet) {
    let nodes = &mut function.nodes;
    let mut readers = vec![0; varies.len()];
    nodes.iter().flat_map(|node| &node.inputs).for_each(|&input| readers[input] += 1);
    // The latest node that wrote each register.
    let mut written: Vec<Option<usize>> = vec![None; varies.len()];
    let (mut is_merged, mut block_start) = (vec![false; nodes.len()], 0);
    for at in 0..nodes.len() {
        let producer = |input: Register| {
            let inner = written[input].filter(|&inner| inner >= block_start)?;
            let is_unchanged = nodes[inner].inputs.iter().all(|&it| written[it] < Some(inner));
            (readers[input] == 1 && varies[input] && is_unchanged).then_some(inner)
        };
        let merge = |position: usize| {
            let inner = producer(*nodes[at].inputs.get(position)?)?;
            Some((inner, merged(&nodes[inner], &nodes[at], position, set)?))
        };
        if let Some((inner, node)) = (0..3).find_map(merge) {
            (is_merged[inner], nodes[at]) = (true, node);
        }
        match nodes[at].action {
            Action::Run(_) | Action::Move | Action::Part => {
                nodes[at].result.into_iter().for_each(|it| written[it] = Some(at))
            }
            _ => block_start = at,
        }
    }
    let mut is_merged = is_merged.into_iter();
    nodes.retain(|_| is_merged.next() == Some(false));
}

/// The node that does both, where `inner` gives the input of `outer` at `position`.
fn merged(inner: &Node, outer: &Node, position: usize, set: InstructionSet) -> Option<Node> {
    let Action::Run(first) = inner.action else { return None };
    let mut inputs = inner.inputs.clone();
    let action = match (first.form?, outer.action) {
        (Form::Compare(test, ty), Action::JumpIf { value, label, .. }) => {
            Action::JumpIf { value, label, split: fused::branch_on(set, test, ty)? }
        }
        (
            Form::Compare(test, ty),
            Action::Run(mut work @ Work { form: Some(Form::Select), .. }),
        ) if position == 2 => {
            (work.handler, work.uniform, work.form) =
                (fused::select_on(set, test, ty)?, None, None);
            inputs.extend_from_slice(&outer.inputs[..2]);
            Action::Run(work)
        }
        (Form::Binary(before, from), Action::Run(mut work)) => {
            let Form::Binary(after, to) = work.form? else { return None };
            let is_reversed = position == 1 && after == Op::Sub;
            work.handler = fused::pair(set, (before, from), (after, to), is_reversed)?;
            (work.uniform, work.form) = (None, None);
            inputs.push(outer.inputs[1 - position]);
            Action::Run(work)
        }
        _ => return None,
    };
    Some(Node { action, result: outer.result, inputs })
}
