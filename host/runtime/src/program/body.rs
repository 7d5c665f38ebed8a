//! The expression of one `map` or `reduce` step, with what it reads.

use registry_core::Primitive;
use registry_core::expr::{Expr, Node, NodeId};
use rustc_hash::FxHashMap;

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

    /// Copies the nodes of another expression that `root` needs, and returns the copy of `root`.
    ///
    /// `leaf` is asked first for each of them, and must answer for `Input` nodes.
    pub fn graft(
        &mut self,
        nodes: &[Node],
        scalars: &[u64],
        root: NodeId,
        mut leaf: impl FnMut(&mut Self, Node) -> Option<NodeId>,
    ) -> NodeId {
        let mut copies = FxHashMap::default();
        for id in needed(nodes, root) {
            let copy = leaf(self, nodes[id]).unwrap_or_else(|| match nodes[id] {
                Node::Scalar(dtype, position) => {
                    self.scalars.push(scalars[position]);
                    self.push(Node::Scalar(dtype, self.scalars.len() - 1))
                }
                node => self.push(node.map_operands(|operand| copies[&operand])),
            });
            copies.insert(id, copy);
        }
        copies[&root]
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
        }
    }
}

/// The nodes that `root` depends on, and itself, in evaluation order.
fn needed(nodes: &[Node], root: NodeId) -> std::collections::BTreeSet<NodeId> {
    let mut found = std::collections::BTreeSet::from([root]);
    let mut pending = vec![root];
    while let Some(id) = pending.pop() {
        let _ = nodes[id].map_operands(|operand| {
            if found.insert(operand) {
                pending.push(operand);
            }
            operand
        });
    }
    found
}
