//! Removes the nodes and the branches that a batch has no use for.

use registry_wgsl_lower::Label;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::flow::Flow;
use super::node::{Action, Function, Given, Node, Reach, Work};
use crate::handlers::InstructionSet;

/// The most nodes in the two arms of a branch that is cheaper to compute both ways.
const FLATTENED_NODES: usize = 16;

/// Drops what only barriers needed, and the addresses that their accesses now work out.
pub fn remove_dead_nodes(function: &mut Function) {
    let is_needed = |node: &Node| {
        node.result.is_none() || matches!(node.reach(), Reach::Writes | Reach::Synchronises)
    };
    let mut writers = vec![Vec::new(); function.registers.len()];
    let mut needed = Vec::new();
    for node in &function.nodes {
        match node.result {
            Some(result) if !is_needed(node) => writers[result].push(node),
            _ => needed.push(node),
        }
    }
    let mut is_live = vec![false; function.registers.len()];
    while let Some(node) = needed.pop() {
        for &input in &node.inputs {
            is_live[input] = true;
            needed.append(&mut writers[input]);
        }
    }
    function.nodes.retain(|node| is_needed(node) || node.result.is_some_and(|it| is_live[it]));
}

fn label_uses(function: &Function) -> FxHashMap<Label, usize> {
    let mut uses = FxHashMap::default();
    let targets = function.nodes.iter().filter_map(Node::target);
    targets.for_each(|label| *uses.entry(label).or_default() += 1);
    uses
}

/// If-conversion: a short `if` of plain arithmetic becomes both its arms, and then selections.
pub fn flatten_branches(function: &mut Function, set: InstructionSet) {
    let (uses, mut writers) = (label_uses(function), vec![0; function.registers.len()]);
    function.nodes.iter().filter_map(|node| node.result).for_each(|result| writers[result] += 1);
    let mut kept: Vec<Node> = Vec::new();
    for node in std::mem::take(&mut function.nodes) {
        let found = match node.action {
            Action::Label(end) => short_branch(&kept, end, &uses, &writers),
            _ => None,
        };
        let Some(start) = found else {
            kept.push(node);
            continue;
        };
        let (arms, mut first_values) = (kept.split_off(start), FxHashMap::default());
        let condition = arms[0].inputs[0];
        for node in arms {
            let Some(result) = node.result else { continue };
            if writers[result] == 1 {
                kept.push(node);
            } else if let Some(first) = first_values.insert(result, node.inputs[0]) {
                let work = Work::select(set, function.registers[result].is_wide);
                writers[result] = 1;
                kept.push(Node {
                    action: Action::Run(work),
                    inputs: smallvec![first, node.inputs[0], condition],
                    ..node
                });
            }
        }
    }
    function.nodes = kept;
}

/// Where the `if` starts that ends `nodes` and meets again at `end`, if it can be flattened.
fn short_branch(
    nodes: &[Node],
    end: Label,
    uses: &FxHashMap<Label, usize>,
    writers: &[usize],
) -> Option<usize> {
    let recent = (nodes.len().saturating_sub(FLATTENED_NODES + 3)..nodes.len()).rev();
    let mut turns =
        recent.filter(|&at| nodes[at].result.is_none() || nodes[at].reach() != Reach::Nothing);
    let [middle, jump, start] = [turns.next()?, turns.next()?, turns.next()?];
    let (
        Action::JumpIf { value: false, label: otherwise, .. },
        Action::Jump(past),
        Action::Label(second),
    ) = (nodes[start].action, nodes[jump].action, nodes[middle].action)
    else {
        return None;
    };
    // Each arm ends by giving a value to the same registers, which nothing else writes.
    let merged = |arm: &[Node]| -> Vec<_> {
        arm.iter().filter_map(|node| node.result).filter(|&it| writers[it] > 1).collect()
    };
    let (first, other) = (merged(&nodes[start..jump]), merged(&nodes[middle..]));
    let is_diamond =
        (second, past, jump + 1) == (otherwise, end, middle) && uses[&end] + uses[&second] == 2;
    (is_diamond && first == other && first.iter().all(|&it| writers[it] == 2)).then_some(start)
}

/// Turns a branch around a jump into one branch, so that the test of a loop parks lanes only once.
pub fn merge_jumps(function: &mut Function) {
    let mut uses = label_uses(function);
    let mut kept: Vec<Node> = Vec::new();
    for node in std::mem::take(&mut function.nodes) {
        if let Action::Label(label) = node.action {
            let uses = uses.entry(label).or_default();
            if let [.., branch, Node { action: Action::Jump(beyond), .. }] = &mut kept[..]
                && let Action::JumpIf { value, label: target, split } = branch.action
                && target == label
            {
                branch.action = Action::JumpIf { value: !value, label: *beyond, split };
                kept.pop();
                *uses -= 1;
            }
            if *uses == 0 {
                continue;
            }
        }
        kept.push(node);
    }
    function.nodes = kept;
}

/// Jump threading: a branch on `a && b` or `a || b` becomes a branch on each. With `only_exits` it
/// takes the tests of loops alone, and leaves the others to be flattened.
pub fn split_conditions(function: &mut Function, only_exits: bool) {
    let (flow, uses) = (Flow::of(function), label_uses(function));
    let mut readers = vec![0; function.registers.len()];
    function.nodes.iter().flat_map(|node| &node.inputs).for_each(|&input| readers[input] += 1);
    let (mut kept, mut merged_labels) = (Vec::<Node>::new(), Vec::new());
    for (at, mut node) in std::mem::take(&mut function.nodes).into_iter().enumerate() {
        let exited = flow.loops_around(at).next().map_or(usize::MAX, |it| it.end);
        let is_wanted = flow.target(&node) > Some(if only_exits { exited } else { at });
        let mut following = Vec::new();
        // One arm gives the test its value, and the other makes it a constant.
        while let Action::JumpIf { value, label, .. } = node.action
            && let [.., first, jump, middle, second, end] = &kept[..]
            && let (Action::Move, Action::Move) = (first.action, second.action)
            && let (Action::Jump(past), Action::Label(otherwise), Action::Label(end)) =
                (jump.action, middle.action, end.action)
            && let Some(Given::Constant(constant)) = function.registers[second.inputs[0]].given
            && [first.result, second.result] == [Some(node.inputs[0]); 2]
            && (is_wanted, past, uses[&past], readers[node.inputs[0]]) == (true, end, 1, 1)
        {
            node.inputs[0] = first.inputs[0];
            let middle = kept.drain(kept.len() - 5..).nth(2);
            if value == (constant != 0) {
                merged_labels.push((otherwise, label));
            } else {
                following.extend(middle);
            }
        }
        kept.push(node);
        kept.append(&mut following);
    }
    // A label may have been merged into one that was merged later.
    let mut renamed = FxHashMap::default();
    for (old, new) in merged_labels.into_iter().rev() {
        renamed.insert(old, *renamed.get(&new).unwrap_or(&new));
    }
    for node in &mut kept {
        if let Action::Jump(label) | Action::JumpIf { label, .. } = &mut node.action {
            *label = *renamed.get(label).unwrap_or(label);
        }
    }
    function.nodes = kept;
}
