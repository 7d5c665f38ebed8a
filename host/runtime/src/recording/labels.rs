//! What the caller of a recording calls its ops, such as the nodes of a model that they came from.

use std::sync::Arc;

use registry_ir::{Node, Value};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(crate) struct Labels {
    /// Each label with the number of the first value that it covers, in ascending order.
    starts: Vec<(usize, Arc<str>)>,
    /// The recorded value that each value which a pass made stands for.
    origins: FxHashMap<Value, Value>,
}

impl Labels {
    pub fn start(&mut self, first: usize, label: &str) {
        self.starts.push((first, label.into()));
    }

    /// Gives `new` the label of `old`, whose place it takes.
    pub fn hand_on(&mut self, old: Value, new: Value) {
        self.origins.insert(new, old);
    }

    pub fn of(&self, node: &Node) -> Arc<str> {
        let value = self.origins.get(&node.outputs[0]).unwrap_or(&node.outputs[0]);
        let after = self.starts.partition_point(|(first, _)| *first <= value.index());
        self.starts[..after].last().map_or_else(|| node.name().into(), |it| Arc::clone(&it.1))
    }
}
