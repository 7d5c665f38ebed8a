//! Turns a parsed file into bodies, and lists all that a device can't run of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use registry_runtime::Device;
use rustc_hash::{FxHashMap, FxHashSet};

use super::order::{label, operator_name, sorted};
use super::rewrite::rewrite;
use super::{Body, Constant};
use crate::ElementType;
use crate::file::{self, Attribute, Declared, Function, MAX_DEPTH, Opsets, Problem, Weight};
use crate::operators::{Id, Node, Operator};
use crate::value::Value;

/// The most nodes that a model may have once its functions are inlined.
const MAX_NODES: usize = 1 << 20;
/// The most inputs, outputs and attributes that those nodes may have in all.
const MAX_EDGES: usize = 1 << 23;

type Result<T> = std::result::Result<T, Problem>;

#[derive(Default)]
pub(crate) struct Built {
    pub bodies: Vec<Body>,
    pub constants: BTreeMap<Id, Constant>,
    /// How many nodes call each operator.
    pub operators: BTreeMap<String, usize>,
    /// Each thing that can't run, with the reason.
    pub unsupported: Vec<String>,
}

struct Builder<'a> {
    device: &'a Device,
    functions: FxHashMap<&'a [String; 3], &'a Function>,
    built: Built,
    values: usize,
    nodes: usize,
    edges: usize,
    /// The value of each weight, by its address, so that the calls of a function share its constants.
    weights: FxHashMap<usize, Id>,
    /// The values that the device can't hold, with the reason.
    unusable: FxHashMap<Id, String>,
}

/// What the names and the attribute references of some nodes mean.
struct Namespace<'a> {
    /// `None` stands for an input of a function that its caller left out.
    names: FxHashMap<String, Option<Id>>,
    outer: Option<&'a Namespace<'a>>,
    opsets: &'a Opsets,
    arguments: &'a BTreeMap<String, Attribute>,
    depth: usize,
}

impl Namespace<'_> {
    fn find(&self, name: &str) -> Option<Option<Id>> {
        match name {
            "" => Some(None),
            _ => self.names.get(name).copied().or_else(|| self.outer?.find(name)),
        }
    }
}

/// The inputs of a graph that a caller gives. Older files list their weights as inputs too.
pub(crate) fn given_inputs(graph: &file::Graph) -> impl Iterator<Item = &Declared> {
    let weights: FxHashSet<&String> = graph.weights.iter().map(|weight| &weight.name).collect();
    graph.inputs.iter().filter(move |input| !weights.contains(&input.name))
}

pub(crate) fn build(model: &file::Model, device: &Device) -> Result<Built> {
    let mut builder = Builder {
        device,
        functions: model.functions.iter().map(|function| (&function.key, function)).collect(),
        built: Built::default(),
        values: 0,
        nodes: 0,
        edges: 0,
        weights: FxHashMap::default(),
        unusable: FxHashMap::default(),
    };
    // Functions that call others twice can stand for more nodes than it is quick to make.
    let expected = builder.inlined_count(&model.graph.nodes, 0, &mut FxHashMap::default());
    within_limits(expected, 0)?;
    let inputs = given_inputs(&model.graph).map(|input| ("input", input));
    for (role, declared) in inputs.chain(model.graph.outputs.iter().map(|it| ("output", it))) {
        let reason = match declared.element {
            Some(element) => builder.lacks(element),
            None if role == "output" && !declared.has_type => None,
            None => Some("only tensors are supported".into()),
        };
        let refusal = reason.map(|reason| format!("the {role} `{}`: {reason}", declared.name));
        builder.built.unsupported.extend(refusal);
    }
    let (names, arguments) = Default::default();
    let top =
        Namespace { names, outer: None, opsets: &model.opsets, arguments: &arguments, depth: 0 };
    builder.body(&model.graph, &top)?;
    Ok(builder.built)
}

fn within_limits(nodes: usize, edges: usize) -> Result<()> {
    if nodes > MAX_NODES || edges > MAX_EDGES {
        return Err(format!(
            "with its functions inlined it has more than {MAX_NODES} nodes or {MAX_EDGES} edges"
        ));
    }
    Ok(())
}

impl<'a> Builder<'a> {
    /// At least how many nodes these become. `known` holds the count of each function so far.
    fn inlined_count(
        &self,
        nodes: &'a [file::Node],
        depth: usize,
        known: &mut FxHashMap<&'a [String; 3], usize>,
    ) -> usize {
        let mut count = nodes.len();
        for node in nodes.iter().filter(|_| depth < MAX_DEPTH) {
            for (_, attribute) in &node.attributes {
                if let Attribute::Graph(graph) = attribute {
                    count =
                        count.saturating_add(self.inlined_count(&graph.nodes, depth + 1, known));
                }
            }
            let Some(function) = self.functions.get(&node.key) else { continue };
            let own = known.get(&node.key).copied().unwrap_or_else(|| {
                // A function that calls itself finds this entry, and is refused when it is inlined.
                known.insert(&node.key, 0);
                self.inlined_count(&function.nodes, depth + 1, known)
            });
            known.insert(&node.key, own);
            count = count.saturating_add(own);
        }
        count
    }

    fn fresh(&mut self) -> Id {
        self.values += 1;
        self.values
    }

    fn lacks(&self, element: ElementType) -> Option<String> {
        match element.size() {
            None => Some(format!("the type {element} is not supported")),
            Some(_) if element.dtype_on(self.device).is_some() => None,
            Some(_) => Some(format!("the device has no {element}")),
        }
    }

    /// Counts work that inlining can multiply.
    fn spend(&mut self, nodes: usize, edges: usize) -> Result<()> {
        (self.nodes, self.edges) = (self.nodes + nodes, self.edges + edges);
        within_limits(self.nodes, self.edges)
    }

    fn constant(&mut self, constant: Constant) -> Id {
        let id = self.fresh();
        self.built.constants.insert(id, constant);
        id
    }

    fn weight(&mut self, weight: &Arc<Weight>) -> Id {
        let address = Arc::as_ptr(weight).addr();
        if let Some(&id) = self.weights.get(&address) {
            return id;
        }
        let sparse = weight.is_sparse.then(|| "sparse tensors are not supported".to_owned());
        let shape: Vec<usize> = weight.dims.iter().map(|&dim| dim as usize).collect();
        let lacked =
            || self.lacks(weight.element()).filter(|_| !Value::fits_host(weight.element(), &shape));
        let id = match sparse.or_else(lacked) {
            Some(reason) => {
                let id = self.fresh();
                self.unusable.insert(id, reason);
                id
            }
            None => self.constant(Constant::Weight(Arc::clone(weight))),
        };
        self.weights.insert(address, id);
        id
    }

    /// Adds a graph to the bodies, and gives its position.
    fn body(&mut self, graph: &file::Graph, outer: &Namespace<'_>) -> Result<usize> {
        self.spend(1, graph.inputs.len() + graph.outputs.len() + graph.weights.len())?;
        let (names, depth) = (FxHashMap::default(), outer.depth + 1);
        let mut space = Namespace { names, outer: Some(outer), depth, ..*outer };
        for weight in &graph.weights {
            space.names.insert(weight.name.clone(), Some(self.weight(weight)));
        }
        let (first, mut inputs, mut nodes) = (self.values + 1, Vec::new(), Vec::new());
        for input in given_inputs(graph) {
            let id = *inputs.push_mut(self.fresh());
            if space.names.insert(input.name.clone(), Some(id)).is_some() {
                return Err(format!("a graph has two inputs named `{}`", input.name));
            }
            let reason = input.element.filter(|_| depth == 1).and_then(|it| self.lacks(it));
            self.unusable.extend(reason.map(|reason| (id, reason)));
        }
        self.nodes(&graph.nodes, &mut space, &mut nodes)?;
        rewrite(&mut nodes);
        let output = |Declared { name, .. }: &Declared| {
            space.find(name).flatten().ok_or_else(|| format!("nothing makes the output `{name}`"))
        };
        let outputs = graph.outputs.iter().map(output).collect::<Result<Vec<_>>>()?;
        for (declared, id) in graph.outputs.iter().zip(&outputs) {
            let refusal =
                self.unusable.get(id).map(|it| format!("the output `{}`: {it}", declared.name));
            self.built.unsupported.extend(refusal.filter(|_| *id < first));
        }

        // Liveness, from the last node to the first.
        let mut live: BTreeSet<Id> = outputs.iter().copied().collect();
        for node in nodes.iter_mut().rev() {
            node.releases.extend(node.outputs.iter().flatten().filter(|id| !live.remove(id)));
            let captures = node.bodies.values().flat_map(|&at| &self.built.bodies[at].captures);
            let reads = node.inputs.iter().flatten().chain(captures);
            node.releases.extend(reads.filter(|&&id| live.insert(id)));
        }
        let inputs = inputs.into_iter().map(|id| live.remove(&id).then_some(id)).collect();
        let captures =
            live.into_iter().filter(|id| !self.built.constants.contains_key(id)).collect();
        self.built.bodies.push(Body { inputs, captures, nodes, outputs });
        Ok(self.built.bodies.len() - 1)
    }

    fn nodes(
        &mut self,
        nodes: &[file::Node],
        space: &mut Namespace<'_>,
        into: &mut Vec<Node>,
    ) -> Result<()> {
        if space.depth > MAX_DEPTH + 1 {
            return Err(format!(
                "a function calls itself, or functions and subgraphs nest more than {MAX_DEPTH} deep"
            ));
        }
        for node in sorted(nodes)? {
            // A long name costs as much to look up as many short ones.
            let names = node.inputs.iter().chain(&node.outputs).chain(&node.key);
            let names = names.chain(node.attributes.iter().map(|(name, _)| name));
            self.spend(1, names.map(|name| 1 + name.len() / 256).sum::<usize>() - node.key.len())?;
            let input = |name: &String| {
                let missing = || format!("nothing makes `{name}`, which {} reads", label(node));
                space.find(name).ok_or_else(missing)
            };
            let inputs = node.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
            let resolve = |(name, attribute): &(String, Attribute)| match attribute {
                Attribute::Reference(to) => Some((name.clone(), space.arguments.get(to)?.clone())),
                _ => Some((name.clone(), attribute.clone())),
            };
            let attributes = node.attributes.iter().filter_map(resolve).collect();
            let outputs = match self.functions.get(&node.key) {
                Some(function) => self.inline(function, inputs, attributes, space, into)?,
                None => self.node(node, inputs, attributes, space, into)?,
            };
            if outputs.len() < node.outputs.len() {
                return Err(format!("{} has more outputs than its operator", label(node)));
            }
            space.names.extend(node.outputs.iter().cloned().zip(outputs));
        }
        Ok(())
    }

    fn inline(
        &mut self,
        function: &Function,
        inputs: Vec<Option<Id>>,
        mut arguments: BTreeMap<String, Attribute>,
        caller: &Namespace<'_>,
        into: &mut Vec<Node>,
    ) -> Result<Vec<Option<Id>>> {
        self.spend(0, function.inputs.len() + function.outputs.len() + function.defaults.len())?;
        for (name, default) in &function.defaults {
            arguments.entry(name.clone()).or_insert_with(|| default.clone());
        }
        let given = inputs.into_iter().chain(std::iter::repeat(None));
        let mut space = Namespace {
            names: function.inputs.iter().cloned().zip(given).collect(),
            outer: None,
            opsets: if function.opsets.is_empty() { caller.opsets } else { &function.opsets },
            arguments: &arguments,
            depth: caller.depth + 1,
        };
        self.nodes(&function.nodes, &mut space, into)?;
        let output = |name: &String| {
            let missing = || format!("nothing makes the output `{name}` of `{}`", function.key[1]);
            space.find(name).ok_or_else(missing)
        };
        function.outputs.iter().map(output).collect()
    }

    /// The value of a `Constant` node.
    fn literal(&mut self, attributes: &BTreeMap<String, Attribute>) -> Option<Id> {
        let constant = match attributes.values().next().filter(|_| attributes.len() == 1)? {
            Attribute::Tensor(weight) => return Some(self.weight(weight)),
            Attribute::Float(value) => Constant::Floats([*value].into(), Vec::new()),
            Attribute::Int(value) => Constant::Ints([*value].into(), Vec::new()),
            Attribute::Floats(values) => Constant::Floats(Arc::clone(values), vec![values.len()]),
            Attribute::Ints(values) => Constant::Ints(Arc::clone(values), vec![values.len()]),
            _ => return None,
        };
        Some(self.constant(constant))
    }

    fn node(
        &mut self,
        node: &file::Node,
        mut inputs: Vec<Option<Id>>,
        attributes: BTreeMap<String, Attribute>,
        space: &Namespace<'_>,
        into: &mut Vec<Node>,
    ) -> Result<Vec<Option<Id>>> {
        let (label, name) = (label(node), operator_name(node));
        let Some(&opset) = space.opsets.get(&node.key[0]) else {
            return Err(format!("{label} is of a domain that the model doesn't import"));
        };
        let operator = Operator::find(&name);
        *self.built.operators.entry(name).or_default() += 1;
        let mut refusal = match operator {
            Some(operator) => operator.refusal(opset, &attributes),
            None => Some("the operator is not supported".to_owned()),
        };
        if refusal.is_none() && operator.is_some_and(|operator| operator.name == "Constant") {
            let id = self.literal(&attributes).ok_or_else(|| format!("{label} needs one value"))?;
            return Ok(vec![Some(id)]);
        }
        let mut bodies = BTreeMap::new();
        for (name, attribute) in &attributes {
            match (name.as_str(), attribute) {
                (_, Attribute::Graph(graph)) => {
                    _ = bodies.insert(name.clone(), self.body(graph, space)?)
                }
                // An expansion finds an attribute that is a tensor after the node's inputs.
                (_, Attribute::Tensor(weight)) => inputs.push(Some(self.weight(weight))),
                (
                    "to" | "dtype" | "output_dtype" | "output_datatype",
                    &Attribute::Int(code @ 1..),
                ) => {
                    // Arithmetic on shapes stays on the host, whichever integers the device has.
                    let to =
                        Some(ElementType::from_code(code)).filter(|&to| !Value::fits_host(to, &[]));
                    refusal = refusal.or_else(|| self.lacks(to?));
                }
                _ => {}
            }
        }
        let unusable = || inputs.iter().flatten().find_map(|id| self.unusable.get(id)).cloned();
        let refusal = refusal.or_else(unusable);
        let outputs: Vec<_> =
            node.outputs.iter().map(|name| (!name.is_empty()).then(|| self.fresh())).collect();
        match (operator, refusal) {
            (Some(operator), None) => {
                let (outputs, releases) = (outputs.clone(), Vec::new());
                into.push(Node {
                    label,
                    operator,
                    opset,
                    inputs,
                    outputs,
                    attributes,
                    bodies,
                    releases,
                });
            }
            (_, reason) => self.built.unsupported.extend(reason.map(|it| format!("{label}: {it}"))),
        }
        Ok(outputs)
    }
}
