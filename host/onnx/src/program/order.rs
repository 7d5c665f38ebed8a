//! Topological order. ONNX asks for it, but some tools write their nodes in another.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::file::{Attribute, Node, Problem};

/// The names that a node reads, with those that its subgraphs take from outside.
fn reads(node: &Node) -> Vec<&str> {
    let mut names: Vec<&str> = node.inputs.iter().map(String::as_str).collect();
    for (_, attribute) in &node.attributes {
        let Attribute::Graph(graph) = attribute else { continue };
        let made = graph.nodes.iter().flat_map(|node| &node.outputs);
        let given = graph.inputs.iter().map(|input| &input.name);
        let own = made.chain(given).chain(graph.weights.iter().map(|weight| &weight.name));
        let own: FxHashSet<&str> = own.map(String::as_str).collect();
        let results = graph.outputs.iter().map(|output| output.name.as_str());
        names.extend(
            graph.nodes.iter().flat_map(reads).chain(results).filter(|it| !own.contains(it)),
        );
    }
    names
}

/// `nodes` with each after those that it reads from, and otherwise in the file's order.
pub(super) fn sorted(nodes: &[Node]) -> Result<Vec<&Node>, Problem> {
    let mut makers = FxHashMap::default();
    for (at, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            if makers.insert(name.as_str(), at).is_some() {
                return Err(format!("the value `{name}` is made twice"));
            }
        }
    }
    let (mut waits, mut readers) = (vec![0usize; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (at, node) in nodes.iter().enumerate() {
        for &maker in reads(node).iter().filter_map(|name| makers.get(name)) {
            readers[maker].push(at);
            waits[at] += 1;
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&at| waits[at] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(at)) = ready.pop() {
        order.push(&nodes[at]);
        for &reader in &readers[at] {
            waits[reader] -= 1;
            ready.extend((waits[reader] == 0).then_some(Reverse(reader)));
        }
    }
    match waits.iter().position(|&waits| waits > 0) {
        Some(stuck) => Err(format!("its graph has a cycle, at or before {}", label(&nodes[stuck]))),
        None => Ok(order),
    }
}

/// A node's operator, with its domain unless that is the default one.
pub(super) fn operator_name(node: &Node) -> String {
    let [domain, name, _] = &node.key;
    if domain.is_empty() { name.clone() } else { format!("{domain}.{name}") }
}

/// A node's operator and name. One with no name goes by its first output.
pub(super) fn label(node: &Node) -> String {
    let name = [&node.name].into_iter().chain(&node.outputs).find(|name| !name.is_empty());
    format!("{:.200} node `{:.200}`", operator_name(node), name.map_or("", String::as_str))
}
