//! Evaluates the scalar expression of a `map` or a `reduce`.
//!
//! A backend for real hardware walks the same nodes once, in `prepare`, and emits code for each.

use registry_core::expr::{self, Expr, Node};
use registry_core::{DType, DeviceError, Faults};

use crate::buffer::{View, get};

/// An expression, and the type of each of its nodes.
pub struct Program {
    nodes: Vec<Node>,
    types: Vec<DType>,
}

impl Program {
    pub fn new(expr: &Expr, inputs: &[DType]) -> Result<Self, DeviceError> {
        Ok(Self { nodes: expr.nodes.clone(), types: expr.types(inputs)? })
    }

    pub fn result_type(&self) -> DType {
        self.types[self.types.len() - 1]
    }

    /// Gets ready to evaluate the elements of one dispatch.
    pub fn bind<'a>(&'a self, inputs: &'a [View<'a>], scalars: &'a [u64]) -> Evaluator<'a> {
        let values = vec![0; self.nodes.len()];
        Evaluator { program: self, inputs, scalars, values, faults: Faults::default() }
    }
}

pub struct Evaluator<'a> {
    program: &'a Program,
    inputs: &'a [View<'a>],
    scalars: &'a [u64],
    /// The raw bits of each node.
    values: Vec<u64>,
    /// What `Require` nodes have raised so far.
    pub faults: Faults,
}

impl Evaluator<'_> {
    /// The raw bits of the expression's value at `index`.
    pub fn at(&mut self, index: &[usize]) -> u64 {
        let Program { nodes, types } = self.program;
        let values = &mut self.values;
        for (id, &node) in nodes.iter().enumerate() {
            values[id] = match node {
                Node::Input(input) => get(&self.inputs[input], index),
                Node::Const(_, bits) => bits,
                Node::Scalar(_, position) => self.scalars[position],
                Node::Index(dtype, axis) => expr::cast(DType::I64, dtype, index[axis] as u64),
                Node::Unary(op, a) => op.apply(types[a], values[a]),
                Node::Binary(op, a, b) => op.apply(types[a], values[a], values[b]),
                Node::Fma(a, b, c) => expr::fma(types[a], values[a], values[b], values[c]),
                Node::Select(test, a, b) => values[if values[test] != 0 { a } else { b }],
                Node::Cast(to, a) => expr::cast(types[a], to, values[a]),
                Node::Bitcast(_, a) => values[a],
                Node::Require(faults, ok, a) => {
                    if values[ok] == 0 {
                        self.faults.0 |= faults.0;
                    }
                    values[a]
                }
            };
        }
        values[nodes.len() - 1]
    }
}
