//! Turns an expression into the WGSL function `evaluate`.
//!
//! A fused expression must give what its ops give one by one, but a graphics driver's compiler
//! treats floats as real numbers: it folds `x - x` to 0, `(a + b) - b` to `a`, and `a * b + c` to an
//! `fma`. So unless the target has [`strict_floats`](Target::strict_floats), each intermediate float
//! is *sealed*: its bits are ORed with a parameter that the compiler can't know to be zero.

use std::fmt::Write;

use registry_core::expr::{Binary, Expr, Node, Unary};
use registry_core::{DType, DeviceError, OpSpec};

use super::value::{binary, bits_type, cast, from_bits, opaque, to_bits, unary, value_type};
use super::{Builder, ELEMENT_WORK};
use crate::space::View;
use crate::{Resource, Target};

/// Constants are parameters: one may be a length, and a driver that saw a zero could fold away a
/// NaN. Past this many they are literals, which bounds the parameter block.
const CONSTANT_PARAMS: usize = 32;

/// The work of a library function, or of `f64` arithmetic on a GPU that is made for graphics.
const FUNCTION_WORK: u64 = 32;

/// A checked expression.
#[derive(Clone)]
pub(crate) struct Formula {
    nodes: Vec<Node>,
    types: Vec<DType>,
    /// The distinct `Input` and `Index` nodes, which are the arguments of `evaluate`.
    leaves: Vec<(Node, DType)>,
    /// The type of the result.
    pub dtype: DType,
    /// Whether it raises faults, and so needs a binding for them.
    pub raises: bool,
}

impl Formula {
    pub fn new(expr: &Expr, inputs: &[DType], target: &Target) -> Result<Self, DeviceError> {
        let types = expr.types(inputs)?;
        types.iter().try_for_each(|&dtype| target.require(dtype))?;
        let mut leaves = Vec::new();
        for leaf in expr.nodes.iter().copied().zip(types.iter().copied()) {
            if matches!(leaf.0, Node::Input(_) | Node::Index(..)) && !leaves.contains(&leaf) {
                leaves.push(leaf);
            }
        }
        let raises = expr.nodes.iter().any(|node| matches!(node, Node::Require(..)));
        Ok(Self { nodes: expr.nodes.clone(), dtype: types[types.len() - 1], types, leaves, raises })
    }

    /// The formula that gives its one argument.
    pub fn identity(dtype: DType) -> Self {
        let input = Node::Input(0);
        let leaves = vec![(input, dtype)];
        Self { nodes: vec![input], types: vec![dtype], leaves, dtype, raises: false }
    }

    /// The [work](crate::Launch::work) for one element, with its loads and its store.
    pub fn work(&self) -> u64 {
        let work = |(node, &dtype): (&Node, &DType)| match node {
            Node::Input(_) => ELEMENT_WORK,
            Node::Unary(..) | Node::Binary(Binary::Div | Binary::Rem, ..) => FUNCTION_WORK,
            Node::Binary(Binary::Pow | Binary::Atan2, ..) => 4 * FUNCTION_WORK,
            _ if dtype == DType::F64 => FUNCTION_WORK,
            _ => 2,
        };
        ELEMENT_WORK + self.nodes.iter().zip(&self.types).map(work).sum::<u64>()
    }

    /// A view for each argument. An input that the output overwrites is a view of the output.
    pub fn views(&self, op: &OpSpec, rank: usize) -> Result<Vec<View>, DeviceError> {
        let view = |&(leaf, dtype): &(Node, DType)| match leaf {
            Node::Input(index) if op.outputs[0].in_place == Some(index) => {
                Ok(View::of(Resource::Output(0), &op.outputs[0]))
            }
            Node::Input(index) => Ok(View::of(Resource::Input(index), &op.inputs[index])),
            Node::Index(_, axis) if axis < rank => Ok(View::counter(dtype, axis, rank)),
            _ => Err(DeviceError::Invalid(format!("{leaf:?} names none of the {rank} axes"))),
        };
        self.leaves.iter().map(view).collect()
    }

    /// Declares `evaluate`, and binds the fault flag if it needs that.
    pub fn declare(&self, builder: &mut Builder<'_>) -> Result<(), DeviceError> {
        if self.raises {
            builder.bind_faults();
        }
        let mut text = String::from("fn evaluate(live: bool");
        for (index, &(_, dtype)) in self.leaves.iter().enumerate() {
            let _ = write!(text, ", x{index}: {}", bits_type(dtype));
        }
        let _ = writeln!(text, ") -> {} {{", value_type(self.dtype));
        let mut constants = 0;
        for (id, (&node, &dtype)) in self.nodes.iter().zip(&self.types).enumerate() {
            let name = |id: usize| format!("n{id}");
            let guarded = !builder.target.strict_floats && matches!(dtype, DType::F32 | DType::F64);
            let beside = |others: &[usize], id: usize| {
                let is_fixed =
                    |id: usize| matches!(self.nodes[id], Node::Const(..) | Node::Scalar(..));
                // The compiler may find that two operands are one value, sealed or not.
                match guarded && others.iter().any(|&other| is_fixed(other) == is_fixed(id)) {
                    true => format!("{}(n{id})", opaque(dtype)),
                    false => name(id),
                }
            };
            let mut value = match node {
                Node::Input(_) | Node::Index(..) => {
                    let index = self.leaves.iter().take_while(|leaf| leaf.0 != node).count();
                    from_bits(dtype, &format!("x{index}"))
                }
                Node::Const(_, bits) => {
                    constants += 1;
                    from_words(dtype, |high| {
                        let word = if high { bits >> 32 } else { bits & 0xffff_ffff };
                        if constants <= CONSTANT_PARAMS {
                            builder.param(format_args!("constant{id}_{}", u8::from(high)), word)
                        } else {
                            format!("({word}u | p.zero)")
                        }
                    })
                }
                Node::Scalar(_, scalar) => from_words(dtype, |high| builder.scalar(scalar, high)),
                Node::Unary(op, a) => unary(op, dtype, &name(a))?,
                Node::Binary(op @ (Binary::Add | Binary::Sub | Binary::Div), a, b) => {
                    binary(op, dtype, &name(a), &beside(&[a], b))?
                }
                Node::Binary(op, a, b) => binary(op, self.types[a], &name(a), &name(b))?,
                Node::Fma(a, b, c) => format!("fma(n{a}, n{b}, {})", beside(&[a, b], c)),
                Node::Select(test, a, b) => format!("select(n{b}, n{a}, n{test})"),
                Node::Cast(to, a) => cast(self.types[a], to, &name(a)),
                Node::Bitcast(to, a) => from_bits(to, &to_bits(self.types[a], &name(a))),
                Node::Require(faults, ok, a) => {
                    if self.raises {
                        let _ = writeln!(text, "    if live & !n{ok} {{ raise({}u); }}", faults.0);
                    }
                    name(a)
                }
            };
            if guarded && computes(node) && id + 1 < self.nodes.len() {
                value = format!("sealed_{dtype}({value})");
            }
            let _ = writeln!(text, "    let n{id} = {value};");
        }
        builder.declare(format_args!("{text}    return n{};\n}}", self.nodes.len() - 1));
        Ok(())
    }

    /// The value for one lane of the loaded arguments. It raises no fault unless `live` holds.
    pub fn call(&self, arguments: &[Vec<String>], lane: usize, live: &str) -> String {
        let mut call = format!("evaluate({}", if self.raises { live } else { "true" });
        for lanes in arguments {
            call.extend([", ", &lanes[lane]]);
        }
        call + ")"
    }
}

/// Whether a node does more than pass on an operand, or the operand with another sign.
fn computes(node: Node) -> bool {
    match node {
        Node::Unary(op, _) => !matches!(op, Unary::Neg | Unary::Abs),
        Node::Binary(..) | Node::Fma(..) | Node::Cast(..) | Node::Bitcast(..) => true,
        _ => false,
    }
}

/// A value from its low word and, if it has one, its high word.
fn from_words(dtype: DType, mut word: impl FnMut(bool) -> String) -> String {
    let low = word(false);
    let bits = match dtype.size() {
        8 => format!("vec2({low}, {})", word(true)),
        4 => low,
        size => format!("({low} & {}u)", (1u32 << (8 * size)) - 1),
    };
    from_bits(dtype, &bits)
}
