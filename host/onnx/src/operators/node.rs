//! One use of an operator in a graph.

use std::collections::BTreeMap;

use super::Operator;
use crate::file::Attribute;

/// The number of a value. No two values of a model share one, even in different subgraphs.
pub(crate) type Id = usize;

pub(crate) struct Node {
    /// How errors name it.
    pub label: String,
    pub operator: &'static Operator,
    /// The version of its domain's operator set.
    pub opset: i64,
    /// `None` stands for an optional input or output that is left out.
    pub inputs: Vec<Option<Id>>,
    pub outputs: Vec<Option<Id>>,
    pub attributes: BTreeMap<String, Attribute>,
    /// The position among the program's bodies of each attribute that is a graph.
    pub bodies: BTreeMap<String, usize>,
    /// The values whose live ranges end here.
    pub releases: Vec<Id>,
}
