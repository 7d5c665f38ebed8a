//! The expression of one `map` or `reduce` step, with what it reads.

use std::collections::BinaryHeap;

use registry_core::Primitive;
use registry_core::expr::{Expr, Node, NodeId};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Output, Step, Val, Work};

/// An expression under construction, in which equal nodes and equal inputs appear once.
#[derive(Default)]
pub(super) struct Body {
    pub nodes: Vec<Node>,
    pub inputs: Vec<Val>,
    pub scalars: Vec<u64>,
    known: FxHashMap<Node, NodeId>,
}

impl Body {
    pub fn with_capacity(nodes: usize) -> Self {
        let known = FxHashMap::with_capacity_and_hasher(nodes, FxBuildHasher);
        Self { nodes: Vec::with_capacity(nodes), known, ..Self::default() }
    }

    /// A body that begins with a step's expression. The nodes of a long one are not looked at, so a
    /// chain of ops fuses in linear time, and later nodes may repeat them.
    pub fn extending(nodes: &[Node], step: &Step, more: usize) -> Self {
        const MOST_MERGED: usize = 32;
        let merged = if nodes.len() <= MOST_MERGED { nodes } else { &[] };
        let mut body = Self::with_capacity(merged.len() + more);
        body.nodes.reserve(nodes.len() + more);
        body.nodes.extend_from_slice(nodes);
        body.known.extend(merged.iter().copied().zip(0..));
        (body.inputs, body.scalars) = (step.inputs.clone(), step.scalars.clone());
        body
    }

    pub fn identity(source: &Val) -> Self {
        let mut body = Self::default();
        body.load(source.clone());
        body
    }

    pub fn push(&mut self, node: Node) -> NodeId {
        *self.known.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    pub fn load(&mut self, val: Val) -> NodeId {
        let position = self.inputs.iter().position(|input| *input == val).unwrap_or_else(|| {
            self.inputs.push(val);
            self.inputs.len() - 1
        });
        self.push(Node::Input(position))
    }

    /// Copies all the nodes of another expression, and returns the copy of the last.
    ///
    /// `leaf` is asked first for each node, and must answer for `Input` nodes.
    pub fn graft(
        &mut self,
        nodes: &[Node],
        scalars: &[u64],
        mut leaf: impl FnMut(&mut Self, Node) -> Option<NodeId>,
    ) -> NodeId {
        let mut copies: Vec<NodeId> = Vec::with_capacity(nodes.len());
        for &node in nodes {
            let copy = leaf(self, node).unwrap_or_else(|| match node {
                Node::Scalar(dtype, position) => {
                    self.scalars.push(scalars[position]);
                    self.push(Node::Scalar(dtype, self.scalars.len() - 1))
                }
                node => self.push(node.map_operands(|operand| copies[operand])),
            });
            copies.push(copy);
        }
        copies[nodes.len() - 1]
    }

    /// Makes `root` the last node, as the result must be.
    pub fn end_at(&mut self, root: NodeId) {
        if root + 1 != self.nodes.len() {
            self.nodes.push(self.nodes[root]);
        }
    }

    pub fn into_step(self, primitive: impl FnOnce(Expr) -> Primitive, output: &Val) -> Step {
        Step {
            work: Work::Primitive(primitive(Expr { nodes: self.nodes })),
            inputs: self.inputs,
            outputs: vec![Output::of(output, None)],
            scalars: self.scalars,
            origins: Default::default(),
        }
    }
}

/// The nodes that `root` depends on and then itself, renumbered from 0.
///
/// The time that this takes doesn't depend on how many other nodes there are.
pub(super) fn subexpression(nodes: &[Node], root: NodeId) -> Vec<Node> {
    let (mut ids, mut pending) = (Vec::new(), BinaryHeap::from([root]));
    while let Some(id) = pending.pop() {
        if ids.last() != Some(&id) {
            ids.push(id);
            let _ = nodes[id].map_operands(|operand| {
                pending.push(operand);
                operand
            });
        }
    }
    ids.reverse();
    let renumbered = |operand| ids.partition_point(|&id| id < operand);
    ids.iter().map(|&id| nodes[id].map_operands(renumbered)).collect()
}
