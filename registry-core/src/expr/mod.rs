//! The scalar expressions that `map` and `reduce` evaluate for each element.
//!
//! This vocabulary is complete: later hosts write new ops with it, so a plugin built today runs
//! them. That is why its enums are exhaustive.
//!
//! Values are typed, and nothing converts implicitly. `f16`, `bf16` and `u8` are for storage: such
//! a value can be loaded, selected, cast or bit cast, and nothing else. Floats follow IEEE 754 for
//! NaN, infinity and signed zero, except that a backend may flush subnormal `f32` and `f64` values
//! to zero and fuse a multiply into an add. Integers wrap.

mod scalar;

use serde::{Deserialize, Serialize};

use crate::{DType, DeviceError, Faults};
pub use scalar::{cast, fma};

/// The position of an earlier node in [`Expr::nodes`].
pub type NodeId = usize;

/// An expression in evaluation order. The last node is its result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Expr {
    /// Each node refers only to those before it.
    pub nodes: Vec<Node>,
}

/// One step of an expression. Raw bits sit in the low end of a `u64`, with the rest zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Node {
    /// The element of this input.
    Input(usize),
    /// A constant, as raw bits.
    Const(DType, u64),
    /// The raw bits at this position of [`Dispatch::scalars`](crate::Dispatch::scalars).
    Scalar(DType, usize),
    /// The element's index along this axis, wrapped to `i32`, `u32` or `i64`.
    Index(DType, usize),
    /// A function of one value.
    Unary(Unary, NodeId),
    /// A function of two values of one type.
    Binary(Binary, NodeId, NodeId),
    /// `a * b + c` on floats, rounded once where the hardware can.
    Fma(NodeId, NodeId, NodeId),
    /// The second if the first is true, else the third. All three are evaluated.
    Select(NodeId, NodeId, NodeId),
    /// Converts. To a float it rounds to nearest, ties to even, and may pass through `f32` on the
    /// way to a half type. Float to integer truncates and saturates, with NaN giving 0. Integer to
    /// integer wraps. To `bool` it gives whether the value differs from zero.
    Cast(DType, NodeId),
    /// The same bits as another type of the same size. Neither type is `bool`.
    Bitcast(DType, NodeId),
    /// The second value. Where the first is false, it also raises these faults.
    Require(Faults, NodeId, NodeId),
}

/// Functions of one value. The result has the operand's type.
///
/// The transcendentals are accurate to a few units in the last place over their whole range. A
/// backend may refuse them on `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    /// Negation, of floats and integers.
    Neg,
    /// Magnitude, of floats and integers.
    Abs,
    /// Flips each bit of an integer, or a `bool`.
    Not,
    /// The number of set bits of an integer.
    CountOnes,
    /// The number of clear bits above an integer's highest set one.
    LeadingZeros,
    /// Rounds down. This and all that follow take floats.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds towards zero.
    Trunc,
    /// Rounds to nearest, ties to even.
    Round,
    /// Square root.
    Sqrt,
    /// `e^x`.
    Exp,
    /// `e^x - 1`.
    Expm1,
    /// Natural logarithm.
    Log,
    /// `ln(1 + x)`.
    Log1p,
    /// Sine.
    Sin,
    /// Cosine.
    Cos,
    /// Hyperbolic tangent.
    Tanh,
    /// The error function.
    Erf,
    /// `1 - erf(x)`.
    Erfc,
}

/// Functions of two values of one type. Comparisons give `bool`, and the rest that type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    /// Sum, of floats and integers.
    Add,
    /// Difference.
    Sub,
    /// Product.
    Mul,
    /// Quotient. For integers it truncates, gives 0 for a zero divisor, and wraps.
    Div,
    /// The remainder of integer `Div`, and 0 for a zero divisor.
    Rem,
    /// The lesser of two numbers, or NaN if either is.
    Min,
    /// The greater of two numbers, or NaN if either is.
    Max,
    /// Power of floats, with the special cases of C's `pow`.
    Pow,
    /// The angle of `(y, x)`, with the special cases of C's `atan2`.
    Atan2,
    /// Bitwise and, of integers and `bool`.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// Shifts an integer left. The count is taken modulo the width.
    Shl,
    /// Shifts an integer right, keeping the sign of a signed one. The count is as for `Shl`.
    Shr,
    /// Equal, of numbers and `bool`. False if either is NaN.
    Eq,
    /// Not equal, of numbers and `bool`. True if either is NaN.
    Ne,
    /// Less, of numbers. False if either is NaN.
    Lt,
    /// Less or equal, of numbers. False if either is NaN.
    Le,
}

impl Unary {
    /// Whether this function takes values of `dtype`.
    pub fn accepts(self, dtype: DType) -> bool {
        dtype == dtype.widened()
            && match self {
                Self::Neg | Self::Abs => dtype != DType::Bool,
                Self::Not => !dtype.is_float(),
                Self::CountOnes | Self::LeadingZeros => dtype.is_int(),
                _ => dtype.is_float(),
            }
    }
}

impl Binary {
    /// Whether this function takes values of `dtype`.
    pub fn accepts(self, dtype: DType) -> bool {
        dtype == dtype.widened()
            && match self {
                Self::Pow | Self::Atan2 => dtype.is_float(),
                Self::Rem | Self::Shl | Self::Shr => dtype.is_int(),
                Self::And | Self::Or | Self::Xor => !dtype.is_float(),
                Self::Eq | Self::Ne => true,
                _ => dtype != DType::Bool,
            }
    }

    /// Whether the result is a `bool` whatever the operands are.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }
}

impl Node {
    /// This node with each node that it refers to replaced by `f`, which sees them in order.
    #[must_use]
    pub fn map_operands(self, mut f: impl FnMut(NodeId) -> NodeId) -> Self {
        match self {
            Self::Input(_) | Self::Const(..) | Self::Scalar(..) | Self::Index(..) => self,
            Self::Unary(op, a) => Self::Unary(op, f(a)),
            Self::Binary(op, a, b) => Self::Binary(op, f(a), f(b)),
            Self::Fma(a, b, c) => Self::Fma(f(a), f(b), f(c)),
            Self::Select(a, b, c) => Self::Select(f(a), f(b), f(c)),
            Self::Cast(to, a) => Self::Cast(to, f(a)),
            Self::Bitcast(to, a) => Self::Bitcast(to, f(a)),
            Self::Require(faults, ok, a) => Self::Require(faults, f(ok), f(a)),
        }
    }

    fn dtype(self, inputs: &[DType], earlier: &[DType]) -> Option<DType> {
        let of = |id: NodeId| earlier.get(id).copied();
        let shared = |a, b| of(a).filter(|&dtype| Some(dtype) == of(b));
        match self {
            Self::Input(index) => inputs.get(index).copied(),
            Self::Const(dtype, _) | Self::Scalar(dtype, _) => Some(dtype),
            Self::Index(dtype, _) => (dtype.is_int() && dtype == dtype.widened()).then_some(dtype),
            Self::Unary(op, a) => of(a).filter(|&dtype| op.accepts(dtype)),
            Self::Binary(op, a, b) => shared(a, b)
                .filter(|&dtype| op.accepts(dtype))
                .map(|dtype| if op.is_comparison() { DType::Bool } else { dtype }),
            Self::Fma(a, b, c) => shared(a, b)
                .and(shared(b, c))
                .filter(|dtype| matches!(dtype, DType::F32 | DType::F64)),
            Self::Select(test, a, b) => shared(a, b).filter(|_| of(test) == Some(DType::Bool)),
            Self::Cast(to, a) => of(a).map(|_| to),
            Self::Bitcast(to, a) => of(a)
                .filter(|&from| {
                    from.size() == to.size() && from != DType::Bool && to != DType::Bool
                })
                .map(|_| to),
            Self::Require(_, ok, a) => of(a).filter(|_| of(ok) == Some(DType::Bool)),
        }
    }
}

impl Expr {
    /// The type of each node, given the types of the inputs.
    ///
    /// ```
    /// use registry_core::DType;
    /// use registry_core::expr::{Binary, Expr, Node};
    ///
    /// let is_nan = Expr { nodes: vec![Node::Input(0), Node::Binary(Binary::Ne, 0, 0)] };
    /// assert_eq!(is_nan.types(&[DType::F32])?, [DType::F32, DType::Bool]);
    /// # Ok::<(), registry_core::DeviceError>(())
    /// ```
    pub fn types(&self, inputs: &[DType]) -> Result<Vec<DType>, DeviceError> {
        if self.nodes.is_empty() {
            return Err(DeviceError::Invalid("the expression is empty".into()));
        }
        let mut types = Vec::with_capacity(self.nodes.len());
        for (id, node) in self.nodes.iter().enumerate() {
            let ill_typed = || DeviceError::Invalid(format!("node {id}, {node:?}, is ill-typed"));
            types.push(node.dtype(inputs, &types).ok_or_else(ill_typed)?);
        }
        Ok(types)
    }
}
