//! A function's loops, and the live range of each register. Positions are those of its nodes.

use registry_wgsl_lower::Label;
use rustc_hash::FxHashMap;

use super::node::{Action, Function, Node};

/// From a label to the jump back to it. Loops nest.
#[derive(Clone, Copy)]
pub struct Loop {
    pub head: usize,
    pub end: usize,
    outer: Option<usize>,
}

/// The positions between which some lane may need a register's value.
#[derive(Clone, Copy)]
pub struct LiveRange {
    pub first: usize,
    pub last: usize,
    pub writers: usize,
    /// Whether it is written in a loop and read after it.
    pub leaves_a_loop: bool,
}

pub struct Flow {
    labels: FxHashMap<Label, usize>,
    loops: Vec<Loop>,
    innermost: Vec<Option<usize>>,
    /// `None` for a register that no node mentions.
    pub ranges: Vec<Option<LiveRange>>,
}

impl Flow {
    pub fn of(function: &Function) -> Self {
        let (mut labels, mut ends) = (FxHashMap::default(), FxHashMap::default());
        for (position, node) in function.nodes.iter().enumerate() {
            if let Action::Label(label) = node.action {
                labels.insert(label, position);
            } else if let Some(&head) = node.target().and_then(|label| labels.get(&label)) {
                ends.insert(head, position);
            }
        }
        let (mut loops, mut innermost, mut open) = (Vec::<Loop>::new(), Vec::new(), None);
        for position in 0..function.nodes.len() {
            if let Some(&end) = ends.get(&position) {
                loops.push(Loop { head: position, end, outer: open });
                open = Some(loops.len() - 1);
            }
            innermost.push(open);
            if let Some(ended) = open.map(|at| loops[at]).filter(|it| it.end == position) {
                open = ended.outer;
            }
        }
        let mut flow = Self { labels, loops, innermost, ranges: Vec::new() };
        flow.ranges = flow.live_ranges(function);
        flow
    }

    /// The position that a jump goes to.
    pub fn target(&self, node: &Node) -> Option<usize> {
        node.target().map(|label| self.labels[&label])
    }

    /// The later of the places to which the jump at `at` can send lanes, which is where they may wait.
    /// Those that don't go round a loop again go on after it.
    pub fn onward(&self, function: &Function, at: usize) -> Option<usize> {
        let node = &function.nodes[at];
        match (self.target(node)?, node.action) {
            (to, _) if to > at => Some(to),
            (_, Action::JumpIf { .. }) => Some(at + 1),
            _ => None,
        }
    }

    /// The loops around a position, from the innermost out.
    pub fn loops_around(&self, position: usize) -> impl Iterator<Item = &Loop> {
        let get = |at: Option<usize>| Some(&self.loops[at?]);
        std::iter::successors(get(self.innermost[position]), move |inner| get(inner.outer))
    }

    /// The earliest position that can run while lanes that went from `from` wait at `to`.
    pub fn earliest_meanwhile(&self, from: usize, to: usize) -> usize {
        self.loops_around(from).take_while(|it| it.end < to).last().map_or(from, |it| it.head)
    }

    pub fn has_loops(&self) -> bool {
        !self.loops.is_empty()
    }

    fn live_ranges(&self, function: &Function) -> Vec<Option<LiveRange>> {
        let mut ranges = vec![None; function.registers.len()];
        for (at, node) in function.nodes.iter().enumerate() {
            let reads = node.inputs.iter().map(|&input| (input, 0));
            for (register, writes) in reads.chain(node.result.map(|result| (result, 1))) {
                let unseen = LiveRange { first: at, last: at, writers: 0, leaves_a_loop: false };
                let range = ranges[register].get_or_insert(unseen);
                (range.last, range.writers) = (at, range.writers + writes);
            }
        }
        for range in ranges.iter_mut().flatten() {
            let LiveRange { first, last, .. } = *range;
            // The next trip of a loop needs what was written before the loop.
            let entered = self.loops_around(last).take_while(|it| it.head > first).last();
            range.last = entered.map_or(last, |it| it.end);
            range.first = self.earliest_meanwhile(first, last);
            range.leaves_a_loop = range.first < first;
        }
        ranges
    }
}
