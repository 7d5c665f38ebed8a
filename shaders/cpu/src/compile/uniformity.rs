//! Finds the registers that hold one value for all lanes, and those whose writes must be masked.
//!
//! A step writes every lane of its warps, which is harmless unless a lane that waits further on needs
//! what it had. Take this loop, whose lanes leave at different times:
//!
//! ```text
//! 0  i = 0; sum = 0
//! 1  again:
//! 2  jump to done unless i < count      count varies, so lanes wait at 6 while 1 to 5 run
//! 3  sum = sum + table[i]
//! 4  i = i + 1
//! 5  jump to again
//! 6  done: store sum
//! ```
//!
//! `i` isn't live at 6, and the lanes that are still in the loop agree on it. So it is uniform, and
//! `table[i]` is one load for the batch. `sum` is live there, so its write at 3 is masked, and it
//! varies. [`exits`](super::exits) spares most loops that.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::flow::Flow;
use super::node::{Action, Function};

/// Each round finds more that varies. A kernel that needs more is taken to vary everywhere.
const MOST_ROUNDS: usize = 24;

/// For each register.
pub struct Uniformity {
    pub varies: Vec<bool>,
    pub is_masked: Vec<bool>,
}

impl Uniformity {
    /// `varies` says which of the given registers vary.
    pub fn of(function: &Function, flow: &Flow, varies: Vec<bool>) -> Self {
        let mut found = Self { is_masked: vec![false; varies.len()], varies };
        // Where the lanes that take a jump wait, by the earliest position that runs meanwhile.
        let mut waits = vec![Vec::new(); function.nodes.len()];
        let mut diverges = vec![false; function.nodes.len()];
        for round in 0.. {
            if round == MOST_ROUNDS {
                let results = function.nodes.iter().filter_map(|node| node.result);
                results.for_each(|result| found.varies[result] = true);
                // With every jump diverging, the round after this one finds nothing new.
                for at in 0..function.nodes.len() {
                    if let Some(to) = flow.onward(function, at) {
                        waits[flow.earliest_meanwhile(at, to)].push(to);
                        diverges[at] = true;
                    }
                }
            }
            if !found.spread(function, flow, &mut waits, &mut diverges) {
                break;
            }
        }
        found
    }

    /// One pass over the nodes. It says whether it found anything new.
    fn spread(
        &mut self,
        function: &Function,
        flow: &Flow,
        waits: &mut [Vec<usize>],
        diverges: &mut [bool],
    ) -> bool {
        let (mut ahead, mut changed) = (BinaryHeap::new(), false);
        for (at, node) in function.nodes.iter().enumerate() {
            ahead.extend(waits[at].iter().copied().map(Reverse));
            while ahead.peek().is_some_and(|&Reverse(to)| to <= at) {
                ahead.pop();
            }
            let nearest_wait = ahead.peek().map_or(usize::MAX, |&Reverse(to)| to);
            let inputs_vary = node.inputs.iter().any(|&input| self.varies[input]);
            if let Some(to) = flow.onward(function, at) {
                // Lanes that jump past others that wait have to wait for those in turn.
                if !diverges[at] && (inputs_vary || nearest_wait < to) {
                    waits[flow.earliest_meanwhile(at, to)].push(to);
                    ahead.push(Reverse(to));
                    (diverges[at], changed) = (true, true);
                }
            } else if let Some((result, Some(range))) = node.result.map(|it| (it, flow.ranges[it]))
            {
                let is_rewritten = range.writers > 1 || range.leaves_a_loop;
                let is_masked = is_rewritten && nearest_wait <= range.last;
                let never_uniform =
                    matches!(node.action, Action::Run(work) if work.uniform.is_none());
                let varies = is_masked || inputs_vary || never_uniform;
                changed |= varies && !self.varies[result];
                self.varies[result] |= varies;
                self.is_masked[result] |= is_masked;
            }
        }
        changed
    }
}
