//! Epilogues: the elementwise ops after a matrix product or a convolution, which a backend's kernel
//! can apply before it stores its result.
//!
//! They are offered as attributes, which a backend that doesn't know them declines.

use registry_core::Attr;

use crate::{Kind, Module, Node, Value};

/// One op of an epilogue.
pub(super) struct Stage {
    /// The position of its node.
    pub node: usize,
    pub effect: Effect,
}

pub(super) enum Effect {
    /// Adds a tensor, which is offered under this name: `bias` or `residual`.
    Add(&'static str, Value),
    Activation(&'static str),
    /// Converts to the dtype of the node's output.
    Cast,
}

/// The most views between an addend and a value that is ready.
const MOST_VIEWS: usize = 4;

/// Who makes and who reads each value.
pub(super) struct Dataflow<'a> {
    module: &'a Module,
    pub producers: Vec<Option<usize>>,
    /// The position of the one node that reads each value, if nothing else needs it.
    only_reader: Vec<Option<usize>>,
}

impl<'a> Dataflow<'a> {
    pub fn new(module: &'a Module) -> Self {
        let (uses, mut only_reader) = (module.use_counts(), vec![None; module.value_count()]);
        for (position, node) in module.nodes.iter().enumerate() {
            for operand in node.operands.iter().filter(|operand| uses[operand.index()] == 1) {
                only_reader[operand.index()] = Some(position);
            }
        }
        Self { module, producers: module.producers(), only_reader }
    }

    /// The longest epilogue of the node at `head`. Each beginning of it is an epilogue too.
    ///
    /// The order is a bias, then a residual and an activation either way round, then a cast.
    pub fn epilogue(&self, head: usize) -> Vec<Stage> {
        let (module, node) = (self.module, &self.module.nodes[head]);
        let (mut value, mut stages) = (node.outputs[0], Vec::new());
        let made = module.type_of(value);
        if !takes_epilogue(node) || !made.dtype.is_float() {
            return stages;
        }
        let (mut biased, mut summed, mut activated) = (node.operands.len() > 2, false, false);
        while let Some(position) = self.only_reader[value.index()] {
            let next = &module.nodes[position];
            let output = module.type_of(next.outputs[0]);
            let effect = if output.shape != made.shape || !output.dtype.is_float() {
                break;
            } else if next.is("add") {
                let addend = next.operands[usize::from(next.operands[0] == value)];
                let is_bias =
                    !biased && stages.is_empty() && module.type_of(addend).len() < made.len();
                if !self.is_ready(addend, head) || (!is_bias && summed) {
                    break;
                }
                (biased, summed) = (biased || is_bias, summed || !is_bias);
                Effect::Add(if is_bias { "bias" } else { "residual" }, addend)
            } else if let Some(name) = activation(next).filter(|_| !activated) {
                activated = true;
                Effect::Activation(name)
            } else if next.is("cast") && output.dtype != made.dtype {
                stages.push(Stage { node: position, effect: Effect::Cast });
                break;
            } else {
                break;
            };
            stages.push(Stage { node: position, effect });
            value = next.outputs[0];
        }
        stages
    }

    /// Whether `value` is a tensor that is made before the node at `head`, or is a view of one.
    fn is_ready(&self, mut value: Value, head: usize) -> bool {
        for _ in 0..=MOST_VIEWS {
            let Some(position) = self.producers[value.index()] else { return true };
            let node = &self.module.nodes[position];
            if position < head {
                return !matches!(node.kind, Kind::Number(_));
            } else if !["reshape", "transpose", "broadcast_to"].iter().any(|name| node.is(name)) {
                return false;
            }
            value = node.operands[0];
        }
        false
    }
}

pub(super) fn takes_epilogue(node: &Node) -> bool {
    ["matmul", "conv2d", "conv"].iter().any(|name| node.is(name))
}

fn activation(node: &Node) -> Option<&'static str> {
    let name =
        ["relu", "gelu", "silu", "sigmoid", "tanh"].into_iter().find(|name| node.is(name))?;
    let by_tanh = matches!(node.attr("approximate"), Some(Attr::Text(how)) if how.eq_ignore_ascii_case("tanh"));
    Some(if by_tanh { "gelu_tanh" } else { name })
}
