//! Rewrites of the last node of a pattern, so that it reads the pattern's own inputs. The compiler
//! then removes the other nodes, unless something else reads them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::file::Attribute;
use crate::operators::{ATTENTION_IN_PIECES, Id, Node, Operator};

/// A node's new operator, inputs and attributes.
type Rewrite = (&'static Operator, Vec<Option<Id>>, BTreeMap<String, Attribute>);

/// Looks back from a value to the node that made it.
struct Makers<'a> {
    nodes: &'a [Node],
    positions: &'a FxHashMap<Id, usize>,
}

impl Makers<'_> {
    /// The node that made `value`, if it is of this operator and has all of at least `inputs` inputs.
    fn of(&self, value: Option<Id>, name: &str, inputs: usize) -> Option<&Node> {
        let node = &self.nodes[*self.positions.get(&value?)?];
        let is_whole = node.inputs.get(..inputs)?.iter().all(Option::is_some);
        (node.operator.name == name && is_whole).then_some(node)
    }
}

pub(super) fn rewrite(nodes: &mut [Node]) {
    let mut positions = FxHashMap::default();
    for at in 0..nodes.len() {
        positions.extend(nodes[at].outputs.iter().flatten().map(|&id| (id, at)));
        let makers = Makers { nodes, positions: &positions };
        let found = match (nodes[at].operator.name, &nodes[at].inputs[..]) {
            ("Log", &[sum]) => log_sum_exp(&makers, sum),
            ("MatMul", &[weights, values]) => attention(&makers, weights, values),
            _ => None,
        };
        if let Some(found) = found {
            let node = &mut nodes[at];
            (node.operator, node.inputs, node.attributes) = found;
        }
    }
}

/// `Log(ReduceSum(Exp(x)))`. As one operator it doesn't overflow, and it keeps terms that are tiny
/// beside the greatest.
fn log_sum_exp(makers: &Makers<'_>, sum: Option<Id>) -> Option<Rewrite> {
    let sum = makers.of(sum, "ReduceSum", 1)?;
    let inputs = [&makers.of(sum.inputs[0], "Exp", 1)?.inputs[..1], &sum.inputs[1..]].concat();
    Some((Operator::find("ReduceLogSumExp")?, inputs, sum.attributes.clone()))
}

/// `MatMul(Softmax(MatMul(q, kᵀ) * factor + mask), v)`, where the factor may be a divisor, and it and the
/// mask may be absent.
fn attention(makers: &Makers<'_>, weights: Option<Id>, values: Option<Id>) -> Option<Rewrite> {
    let softmax = makers.of(weights, "Softmax", 1)?;
    let product =
        |value| makers.of(value, "MatMul", 2).map(|node| [node.inputs[0], node.inputs[1]]);
    let orders = |value, name| {
        let pair = makers.of(value, name, 2).map(|node| (node.inputs[0], node.inputs[1]));
        pair.into_iter().flat_map(|(a, b)| [(a, b), (b, a)])
    };
    let scaled = |value| {
        let multiplied =
            orders(value, "Mul").find_map(|(x, factor)| Some((product(x)?, [factor, None])));
        let divided = || {
            orders(value, "Div")
                .next()
                .and_then(|(x, divisor)| Some((product(x)?, [None, divisor])))
        };
        multiplied.or_else(divided).or_else(|| Some((product(value)?, [None, None])))
    };
    let scores = softmax.inputs[0];
    let masked = orders(scores, "Add").find_map(|(x, mask)| Some((scaled(x)?, mask)));
    let (([q, k], [factor, divisor]), mask) = masked.or_else(|| Some((scaled(scores)?, None)))?;
    let mut attributes = softmax.attributes.clone();
    attributes.entry("axis".into()).or_insert(Attribute::Int(if softmax.opset < 13 {
        1
    } else {
        -1
    }));
    Some((&ATTENTION_IN_PIECES, vec![weights, values, q, k, factor, divisor, mask], attributes))
}
