//! Whole expressions, with a bound on the error that their inexact steps add up to.

use registry_core::DType;
use registry_core::expr::{Binary, Expr, Node, Unary};

use super::node;
use crate::array::{Array, Value};
use crate::tolerance::{Estimate, Expected, Tolerance, epsilon};

/// An expression with its operands.
pub struct Program<'a> {
    pub expr: &'a Expr,
    /// The type of each node.
    pub types: &'a [DType],
    pub inputs: &'a [Array],
    pub scalars: &'a [u64],
    pub shape: &'a [usize],
}

/// A value and the most that a correct device's may differ from it, if anything can be said.
type Bounded = Option<(Value, f64)>;

/// The tolerance of one node on exact operands.
pub fn tolerance(node: Node) -> Tolerance {
    Tolerance::of(&name(node))
}

/// What case names call a node.
pub fn name(node: Node) -> String {
    match node {
        Node::Unary(function, _) => format!("{function:?}").to_lowercase(),
        Node::Binary(function, ..) => format!("{function:?}").to_lowercase(),
        other => format!("{other:?}").split('(').take(1).collect::<String>().to_lowercase(),
    }
}

fn operands(node: Node) -> Vec<usize> {
    let mut ids = Vec::new();
    let _ = node.map_operands(|id| {
        ids.push(id);
        id
    });
    ids
}

impl Program<'_> {
    fn dtype(&self) -> DType {
        self.types[self.types.len() - 1]
    }

    /// One node at one index, given the values of its operands.
    fn step(&self, node: Node, index: &[usize], x: &[Value]) -> Estimate {
        Estimate::exact(match node {
            Node::Input(nth) => self.inputs[nth].at(index),
            Node::Const(dtype, bits) => Value::from_bits(dtype, bits),
            Node::Scalar(dtype, nth) => Value::from_bits(dtype, self.scalars[nth]),
            Node::Index(dtype, axis) => Value::Int(index[axis] as i64).cast(dtype),
            Node::Unary(function, a) => return node::unary(function, self.types[a], x[0]),
            Node::Binary(function, a, _) => {
                return node::binary(function, self.types[a], x[0], x[1]);
            }
            Node::Fma(..) => return node::fma(x[0], x[1], x[2]),
            Node::Select(..) => x[if x[0].is_true() { 1 } else { 2 }],
            Node::Cast(to, a) => return node::cast(self.types[a], to, x[0]),
            Node::Bitcast(to, a) => Value::from_bits(to, x[0].to_bits(self.types[a])),
            Node::Require(..) => x[1],
        })
    }

    /// The result of an expression in which only the last node is inexact.
    pub fn evaluate(&self) -> Expected {
        let operands: Vec<_> = self.expr.nodes.iter().map(|&node| operands(node)).collect();
        Array::from_fn(self.dtype(), self.shape, |index| {
            let (mut values, mut last) = (Vec::new(), Estimate::ANY);
            for ((&node, ids), &dtype) in self.expr.nodes.iter().zip(&operands).zip(self.types) {
                last =
                    self.step(node, index, &ids.iter().map(|&id| values[id]).collect::<Vec<_>>());
                values.push(last.value.cast(dtype));
            }
            last
        })
    }

    /// The result of any expression, for a tolerance of one unit. An element is left open if it
    /// rests on a near-tie, a near-singularity or a value that isn't finite.
    pub fn bound(&self) -> Expected {
        Array::from_fn(self.dtype(), self.shape, |index| {
            let mut known: Vec<Bounded> = Vec::new();
            for (&node, &dtype) in self.expr.nodes.iter().zip(self.types) {
                let x: Option<Vec<_>> = operands(node).into_iter().map(|id| known[id]).collect();
                known.push(x.and_then(|x| self.bound_step(node, dtype, index, &x)));
            }
            let last = known.pop().flatten();
            last.map_or(Estimate::ANY, |(value, error)| Estimate {
                value,
                magnitude: error / epsilon(self.dtype()),
            })
        })
    }

    fn bound_step(&self, node: Node, dtype: DType, index: &[usize], x: &[(Value, f64)]) -> Bounded {
        // Within these limits each function is monotonic, so its extremes are at the corners.
        let is_linear = matches!(
            node,
            Node::Binary(Binary::Add | Binary::Sub | Binary::Mul, ..)
                | Node::Select(..)
                | Node::Fma(..)
        );
        let is_periodic = matches!(node, Node::Unary(Unary::Sin | Unary::Cos, _));
        let limit = |value: Value| if is_periodic { 1e-4 } else { 1e-3 * value.float().abs() };
        if !is_linear && x.iter().any(|&(value, error)| error > limit(value)) {
            return None;
        }
        let at = |corner: Option<usize>| {
            let moved = x.iter().enumerate().map(|(nth, &(value, error))| match corner {
                Some(corner) if error > 0.0 => Value::Float(
                    value.float() + if corner >> nth & 1 == 1 { error } else { -error },
                ),
                _ => value,
            });
            self.step(node, index, &moved.collect::<Vec<_>>())
        };
        let centre = at(None);
        let mut corners = (0..1 << x.len()).map(|corner| at(Some(corner)).value);
        if !dtype.is_float() {
            let near_tie = matches!(x, [(a, p), (b, q)] if p + q > 0.0 && (a.float() - b.float()).abs() <= p + q);
            return (!near_tie && corners.all(|corner| corner == centre.value))
                .then_some((centre.value, 0.0));
        }
        let value = centre.value.float();
        let distance = |corner: Value| {
            if corner.is_nan() { f64::INFINITY } else { (corner.float() - value).abs() }
        };
        let spread = corners.map(distance).fold(0.0, f64::max);
        let rounding = match node {
            // A compiler may fuse or regroup these.
            Node::Binary(Binary::Add | Binary::Sub, ..) => {
                x.iter().map(|(value, _)| value.float().abs()).sum()
            }
            Node::Binary(Binary::Mul, ..) | Node::Cast(..) => value.abs(),
            _ => tolerance(node).units * centre.magnitude,
        };
        let error = spread + rounding * epsilon(dtype);
        // The sign of a zero is not tracked, and `atan2` would show it.
        let on_cut = matches!(node, Node::Binary(Binary::Atan2, ..)) && x[0].0.float() == 0.0;
        let in_range =
            (value == 0.0 && error == 0.0) || (1e-20..1e20).contains(&(value.abs() + error));
        (in_range && !on_cut).then_some((centre.value, error))
    }
}
