//! Rewrites of a graph's nodes that make its answers more exact.

use rustc_hash::FxHashMap;

use crate::operators::{Id, Node, Operator};

/// Makes each `Log(ReduceSum(Exp(x)))` a `ReduceLogSumExp`, which doesn't overflow, and keeps terms that
/// are tiny beside the greatest. The compiler removes the other two nodes if nothing else reads them.
pub(super) fn log_sum_exp(nodes: &mut [Node]) {
    let mut makers: FxHashMap<Id, usize> = FxHashMap::default();
    for at in 0..nodes.len() {
        makers.extend(nodes[at].outputs.iter().flatten().map(|&id| (id, at)));
        let source = |node: &Node, name: &str| {
            let maker = &nodes[*makers.get(&(*node.inputs.first()?)?)?];
            (maker.operator.name == name).then_some(maker)
        };
        let fused = || {
            let sum =
                source(Some(&nodes[at]).filter(|node| node.operator.name == "Log")?, "ReduceSum")?;
            let inputs = [source(sum, "Exp")?.inputs.get(..1)?, &sum.inputs[1..]].concat();
            Some((Operator::find("ReduceLogSumExp")?, inputs, sum.attributes.clone()))
        };
        if let Some(fused) = fused() {
            let node = &mut nodes[at];
            (node.operator, node.inputs, node.attributes) = fused;
        }
    }
}
