//! A model in the form that runs: its nodes are in order, its functions are inlined, and its values
//! have numbers in place of names.

mod build;
mod order;
mod rewrite;

use std::sync::Arc;

pub(crate) use build::{Built, build, given_inputs};
use registry_runtime::Device;
use rustc_hash::FxHashMap;

use crate::file::Weight;
use crate::operators::{Id, Node};
use crate::value::Value;

pub(crate) struct Program {
    pub device: Device,
    /// Each subgraph comes before the graph that holds it, so the main graph is the last.
    pub bodies: Vec<Body>,
    pub constants: FxHashMap<Id, Value>,
}

/// A graph or a subgraph.
pub(crate) struct Body {
    /// The value of each input, unless nothing reads it.
    pub inputs: Vec<Option<Id>>,
    /// The values of enclosing graphs that it reads, apart from constants.
    pub captures: Vec<Id>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Id>,
}

/// A constant that is not on the device yet.
pub(crate) enum Constant {
    Weight(Arc<Weight>),
    Floats(Arc<[f32]>, Vec<usize>),
    Ints(Arc<[i64]>, Vec<usize>),
}
