//! Copies what a loop has computed at the moment that lanes leave it.
//!
//! A register that is written in a loop and read after it would need a masked write on every trip, to
//! spare the lanes that have left. With a copy for those, its writes are plain, and it is uniform if
//! the lanes that stay agree on it, as they do on a count of trips.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::flow::Flow;
use super::node::{Action, Function, Node, Register};

/// Each exit copies each register, so a loop with more keeps its masked writes.
const MOST_EXITS: usize = 4;

/// The positions at which a register is written.
#[derive(Clone, Copy)]
struct Writes {
    first: usize,
    last: usize,
    /// The next label or jump after the first.
    block_end: usize,
}

pub fn copy_at_exits(function: &mut Function) {
    let flow = Flow::of(function);
    let exits = exits_by_loop(function, &flow);
    let mut copies = vec![Vec::new(); function.nodes.len()];
    // For each register that is copied: the end of its loop, and the copy.
    let mut copied: FxHashMap<Register, (usize, Register)> = FxHashMap::default();
    for (register, writes) in writes(function).into_iter().enumerate() {
        let Some((writes, range)) = writes.zip(flow.ranges[register]) else { continue };
        let Some(around) = flow.loops_around(writes.last).next() else { continue };
        // From either kind of write, each way to a later node passes an exit.
        let is_carried = writes.block_end == around.head;
        let Some(exits) = exits.get(&around.head).filter(|it| it.len() <= MOST_EXITS) else {
            continue;
        };
        if range.last <= around.end || !(is_carried || range.writers == 1) {
            continue;
        }
        let copy = function.registers.len();
        function.registers.push(function.registers[register]);
        copied.insert(register, (around.end, copy));
        for &at in exits.iter().filter(|&&at| at > writes.first) {
            copies[at].push((register, copy));
        }
    }
    let old = std::mem::take(&mut function.nodes);
    for (at, (mut node, copies)) in old.into_iter().zip(copies).enumerate() {
        for input in &mut node.inputs {
            *input = copied.get(input).filter(|(end, _)| at > *end).map_or(*input, |it| it.1);
        }
        let action =
            if matches!(node.action, Action::JumpIf { .. }) { Action::Part } else { Action::Move };
        let copy = |(from, to)| Node { action, result: Some(to), inputs: smallvec![from] };
        function.nodes.extend(copies.into_iter().map(copy).chain([node]));
    }
}

/// The jumps after which lanes may be past a loop, by its head.
fn exits_by_loop(function: &Function, flow: &Flow) -> FxHashMap<usize, Vec<usize>> {
    let mut exits = FxHashMap::<usize, Vec<usize>>::default();
    for at in 0..function.nodes.len() {
        let Some(to) = flow.onward(function, at) else { continue };
        for left in flow.loops_around(at).take_while(|it| it.end < to) {
            exits.entry(left.head).or_default().push(at);
        }
    }
    exits
}

fn writes(function: &Function) -> Vec<Option<Writes>> {
    let (mut found, mut block_end) = (vec![None; function.registers.len()], function.nodes.len());
    for (at, node) in function.nodes.iter().enumerate().rev() {
        if let Some(result) = node.result {
            let last = found[result].map_or(at, |later: Writes| later.last);
            found[result] = Some(Writes { first: at, last, block_end });
        } else if !matches!(node.action, Action::Run(_)) {
            block_end = at;
        }
    }
    found
}
