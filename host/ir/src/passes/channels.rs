//! Layout assignment: keeps images channels-last (NHWC) on their way from one convolution to the next.
//!
//! The ops in between run on a *twin* of each value, whose shape is `[n, h, w, c]`. The value itself
//! becomes a transposed view of its twin, so that any other op still reads it, and at no cost.

use registry_core::Attr;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::simplify::prune;
use crate::ops::Signature;
use crate::{Attributes, Kind, Module, Node, Op, Role, Type, Value, Values};

type Order = [usize; 4];

/// The axes of a value in the order of its twin, and the other way round.
const TO_LAST: Order = [0, 2, 3, 1];
const TO_FIRST: Order = [0, 3, 1, 2];
/// The same for weights that have one channel, whose filters are what lies along the output.
const FILTERS_LAST: Order = [1, 2, 3, 0];
const FILTERS_FIRST: Order = [3, 0, 1, 2];

/// How an op that makes an image can make its twin.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Handling {
    /// By the attribute `channels_last`, whatever the layout of its input.
    Convolution,
    /// Likewise, but it is fastest if its input has the same layout.
    Pooling,
    /// From the twins of its operands, with any attributes that name axes permuted.
    Transparent,
}

fn handling(module: &Module, node: &Node) -> Option<Handling> {
    let (Kind::Op(op, _), &[output]) = (&node.kind, &node.outputs[..]) else { return None };
    let is_image = module.type_of(output).rank() == 4 && !module.type_of(output).is_empty();
    if !is_image || node.attr("channels_last") == Some(&Attr::Bool(true)) {
        return None;
    }
    match op.name() {
        "conv2d" | "conv" => Some(Handling::Convolution),
        "max_pool" | "avg_pool" => Some(Handling::Pooling),
        "concat" | "slice" | "pad" | "resize" => Some(Handling::Transparent),
        _ => op.is_elementwise().then_some(Handling::Transparent),
    }
}

/// The operands that should have the layout of a node's output. Broadcast ones are too small to matter.
fn companions<'a>(module: &'a Module, node: &'a Node) -> impl Iterator<Item = Value> + 'a {
    let shape = &module.type_of(node.outputs[0]).shape;
    let broadcasts = matches!(node.kind, Kind::Op(op, _) if op.is_elementwise());
    let follows = move |of: &Type| if broadcasts { of.shape == *shape } else { of.rank() == 4 };
    node.operands.iter().copied().filter(move |&operand| follows(module.type_of(operand)))
}

/// Which values get a twin. Those that ops link share a layout, as one set of a union-find. It is
/// channels-last if a convolution makes one of them and a convolution reads one.
fn choose(module: &Module) -> Vec<bool> {
    fn root(parents: &mut [usize], mut value: usize) -> usize {
        while parents[value] != value {
            parents[value] = parents[parents[value]];
            value = parents[value];
        }
        value
    }

    let count = module.value_count();
    let (mut parents, mut convolutions) = ((0..count).collect::<Vec<_>>(), Vec::new());
    for node in &module.nodes {
        match handling(module, node) {
            None => {}
            Some(Handling::Convolution) => convolutions.push(node),
            Some(_) => companions(module, node).for_each(|operand| {
                let joined = root(&mut parents, operand.index());
                parents[joined] = root(&mut parents, node.outputs[0].index());
            }),
        }
    }
    let roots: Vec<usize> = (0..count).map(|value| root(&mut parents, value)).collect();
    let (mut made, mut read) = (vec![false; count], vec![false; count]);
    for node in convolutions {
        made[roots[node.outputs[0].index()]] = true;
        read[roots[node.operands[0].index()]] = true;
    }
    roots.into_iter().map(|set| made[set] && read[set]).collect()
}

/// Rewrites a module for a backend whose convolutions prefer channels-last. It runs before constants
/// are folded, so that the weights are reordered only once.
pub fn keep_channels_last(module: Module) -> Module {
    if !module.nodes.iter().any(|node| handling(&module, node) == Some(Handling::Convolution)) {
        return module;
    }
    let (chosen, mut constant) = (choose(&module), vec![false; module.value_count()]);
    let mut rewriter =
        Rewriter { module, twins: FxHashMap::default(), weights: FxHashMap::default() };
    let nodes = std::mem::take(&mut rewriter.module.nodes);
    for input in rewriter.module.inputs.clone() {
        constant[input.value.index()] = input.role == Role::Constant;
        if chosen[input.value.index()] {
            rewriter.copy_to_twin(input.value);
        }
    }
    for mut node in nodes {
        let is_constant = node.operands.iter().all(|operand| constant[operand.index()]);
        node.outputs.iter().for_each(|output| constant[output.index()] = is_constant);
        let how = handling(&rewriter.module, &node);
        let has_weights = how == Some(Handling::Convolution) && node.attr("packed").is_none();
        if has_weights && constant[node.operands[1].index()] {
            node.operands[1] = rewriter.reordered(node.operands[1]);
        }
        match how.filter(|_| chosen[node.outputs[0].index()]) {
            Some(how) => rewriter.make_twin(&node, how),
            None => {
                let outputs = node.outputs.clone();
                rewriter.module.nodes.push(node);
                let outputs = outputs.into_iter().filter(|output| chosen[output.index()]);
                outputs.for_each(|output| rewriter.copy_to_twin(output));
            }
        }
    }
    let mut module = rewriter.module;
    for position in 0..module.results.len() {
        if chosen[module.results[position].index()] {
            module.results[position] = module.copy(module.results[position], true);
        }
    }
    prune(module, |_| false)
}

struct Rewriter {
    module: Module,
    twins: FxHashMap<Value, Value>,
    /// Each weight in the order that suits a convolution, viewed in its own shape.
    weights: FxHashMap<Value, Value>,
}

fn ints(values: impl IntoIterator<Item = usize>) -> Attr {
    Attr::Ints(values.into_iter().map(|value| value as i64).collect())
}

fn view(name: &str, attribute: &'static str, values: Order) -> Kind {
    Kind::Op(Op::find(name).expect("it is an op of the library"), vec![(attribute, ints(values))])
}

impl Rewriter {
    fn permuted(&self, value: Value, order: Order) -> Type {
        let of = self.module.type_of(value);
        Type::new(of.dtype, &order.map(|axis| of.shape[axis]))
    }

    fn transposed(&mut self, value: Value, order: Order) -> Value {
        let output = self.permuted(value, order);
        self.module.push(view("transpose", "perm", order), smallvec![value], vec![output])[0]
    }

    /// Gives a twin to a value that no op of ours makes. It is dropped again if nothing reads it.
    fn copy_to_twin(&mut self, value: Value) {
        let transposed = self.transposed(value, TO_LAST);
        let twin = self.module.copy(transposed, true);
        self.twins.insert(value, twin);
    }

    fn reordered(&mut self, weight: Value) -> Value {
        if let Some(&known) = self.weights.get(&weight) {
            return known;
        }
        let (there, back) = match self.module.type_of(weight).shape[..] {
            [_, 1, _, _] => (FILTERS_LAST, FILTERS_FIRST),
            [_, _, _, _] => (TO_LAST, TO_FIRST),
            _ => return weight,
        };
        let transposed = self.transposed(weight, there);
        let stored = self.module.copy(transposed, true);
        let reordered = self.transposed(stored, back);
        *self.weights.entry(weight).or_insert(reordered)
    }

    /// An operand as the twin of a transparent op reads it.
    fn operand(&mut self, mut value: Value) -> Value {
        let of = self.module.type_of(value).clone();
        if let Some(&twin) = self.twins.get(&value) {
            return twin;
        } else if of.len() == 1 {
            return value;
        } else if of.rank() < 4 {
            let mut shape = [1; 4];
            shape[4 - of.rank()..].copy_from_slice(&of.shape);
            let widened = vec![Type::new(of.dtype, &shape)];
            value = self.module.push(view("reshape", "shape", shape), smallvec![value], widened)[0];
        }
        self.transposed(value, TO_LAST)
    }

    /// Adds the op that makes the twin of `node`'s output, and defines that output as a view of it.
    fn make_twin(&mut self, node: &Node, how: Handling) {
        let Kind::Op(op, attrs) = &node.kind else { unreachable!("only ops have a handling") };
        let (operands, changes): (Values, _) = if how == Handling::Transparent {
            let changes = self.module.with_signature(node, permuted_attributes);
            let changes = changes.and_then(Result::ok).expect("the shape rule has read them");
            (node.operands.iter().map(|&operand| self.operand(operand)).collect(), changes)
        } else {
            (node.operands.clone(), vec![("channels_last", Attr::Bool(true))])
        };
        let mut attrs = attrs.clone();
        attrs.retain(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        attrs.extend(changes);
        let output = self.permuted(node.outputs[0], TO_LAST);
        let twin = self.module.push(Kind::Op(op, attrs), operands, vec![output])[0];
        self.twins.insert(node.outputs[0], twin);
        self.module.nodes.push(Node {
            kind: view("transpose", "perm", TO_FIRST),
            operands: smallvec![twin],
            outputs: node.outputs.clone(),
        });
    }
}

/// The attributes of a transparent op that name axes, as its twin needs them.
fn permuted_attributes(signature: &Signature<'_>) -> crate::Result<Attributes> {
    let sizes = |name| {
        signature.sizes(name, 4, 0).map(|sizes| (name, ints(TO_LAST.map(|axis| sizes[axis]))))
    };
    let floats = |name, count| {
        let given = signature.floats(name, count)?;
        let each = given.chunks(4).flat_map(|part| TO_LAST.map(|axis| part[axis].to_string()));
        Ok((name, Attr::Text(each.collect::<Vec<_>>().join(","))))
    };
    match signature.op.name() {
        "concat" => Ok(vec![("axis", Attr::Int(TO_FIRST[signature.axis(4)?] as i64))]),
        "slice" => {
            let axes = crate::ops::sliced_axes(signature)?;
            Ok(vec![("axes", ints(axes.into_iter().map(|axis| TO_FIRST[axis])))])
        }
        "pad" => ["before", "after"].map(sizes).into_iter().collect(),
        "resize" => {
            let lists = [("scales", 4), ("roi", 8)].into_iter().filter(|it| signature.has(it.0));
            lists.map(|(name, count)| floats(name, count)).chain([sizes("shape")]).collect()
        }
        _ => Ok(Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use registry_core::OpSpec;

    use super::*;
    use crate::Sharing;
    use crate::passes::{fold_constants, lower};
    use crate::testing::{Build, Mock, names};

    /// Each step's name and output shape, and the ops that run once.
    fn compiled(module: Module) -> (Vec<String>, String) {
        let folded = fold_constants(keep_channels_last(module));
        let backend = Mock::claiming(|op| op.name == "conv2d" || op.name == "max_pool");
        let schedule = lower(&folded.rest, &backend, Sharing::BestFit).unwrap();
        let dispatches = schedule.dispatches(&schedule.buffers(&schedule.scratch));
        let line = |op: &OpSpec| format!("{} {:?}", op.name, op.outputs[0].shape);
        let steps = dispatches.steps.iter().map(|step| line(&dispatches.ops[step.op].0));
        (steps.collect(), names(&folded.once))
    }

    #[test]
    fn a_residual_block_is_transposed_only_at_its_ends() {
        let mut m = Module::default();
        let (x, bias) = (m.argument(&[2, 8, 5, 6]), m.constant(&[8, 1, 1]));
        let (wide, point) = (m.constant(&[8, 8, 3, 3]), m.constant(&[8, 8, 1, 1]));
        let y = m.apply("conv2d", &[x, wide], "padding=1");
        let y = m.apply("add", &[y, bias], "");
        let y = m.apply("max_pool", &[y], "window=3 before=1 after=1");
        let y = m.apply("conv2d", &[y, point], "");
        let y = m.apply("add", &[y, x], "");
        m.results = vec![m.apply("relu", &[y], "")];
        let (steps, once) = compiled(m);
        let last = ["map", "conv2d", "max_pool", "conv2d"].map(|it| format!("{it} [2, 5, 6, 8]"));
        assert_eq!(steps, [&last[..], &["map [2, 8, 5, 6]".to_owned()]].concat());
        assert_eq!(once, "transpose contiguous");
    }

    #[test]
    fn an_image_that_no_convolution_reads_keeps_its_layout() {
        let mut m = Module::default();
        let (x, weight) = (m.argument(&[2, 8, 5, 6]), m.constant(&[4, 8, 1, 1]));
        m.results = vec![m.apply("conv2d", &[x, weight], "")];
        assert_eq!(compiled(m), (vec!["conv2d [2, 4, 5, 6]".to_owned()], String::new()));
    }
}
