//! Scalar expressions written with ordinary operators, which is how decompositions say what to
//! compute for each element.
//!
//! No backend knows `i8`. A term of that dtype is a node of `u8`, and its casts restore the sign.

use std::cell::RefCell;
use std::ops;

use registry_core::expr::{Binary, Node, NodeId, Unary};
use registry_core::{DType, Faults};

use super::Val;
use crate::Number;

/// The nodes of every term made so far. `Input` and `Scalar` nodes point into the lists here.
#[derive(Default)]
pub(super) struct Arena {
    pub nodes: Vec<Node>,
    pub loads: Vec<Val>,
    pub scalars: Vec<u64>,
}

/// Where terms are made.
#[derive(Default)]
pub struct Terms(pub(super) RefCell<Arena>);

/// A value for each element of some shape, to which the tensors that it loads are broadcast.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    terms: &'a Terms,
    pub(super) id: NodeId,
    pub dtype: DType,
}

impl Terms {
    fn push(&self, dtype: DType, node: Node) -> Term<'_> {
        let nodes = &mut self.0.borrow_mut().nodes;
        nodes.push(node);
        Term { terms: self, id: nodes.len() - 1, dtype }
    }

    /// The elements of `val`, in their own dtype.
    pub fn raw(&self, val: &Val) -> Term<'_> {
        let input = self.0.borrow().loads.len();
        self.0.borrow_mut().loads.push(val.clone());
        self.push(val.dtype, Node::Input(input))
    }

    /// The elements of `val`, in the dtype that arithmetic on them uses.
    pub fn load(&self, val: &Val) -> Term<'_> {
        self.raw(val).cast(val.dtype.widened())
    }

    /// A number that is part of the kernel.
    pub fn constant(&self, dtype: DType, value: impl Into<Number>) -> Term<'_> {
        self.push(dtype, Node::Const(dtype.stored(), value.into().bits(dtype)))
    }

    /// A number that is passed at launch, so that other values share the kernel.
    pub fn scalar(&self, dtype: DType, value: impl Into<Number>) -> Term<'_> {
        let position = self.0.borrow().scalars.len();
        self.0.borrow_mut().scalars.push(value.into().bits(dtype));
        self.push(dtype, Node::Scalar(dtype.stored(), position))
    }

    /// The element's index along `axis` of the shape that the term is evaluated over.
    pub fn index(&self, dtype: DType, axis: usize) -> Term<'_> {
        self.push(dtype, Node::Index(dtype, axis))
    }
}

/// A term, or a literal that takes the dtype of the term beside it.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, _: Term<'a>) -> Term<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.like(self)
    }
}

macro_rules! functions {
    (unary: $($unary:ident = $unary_op:ident),*; binary: $($binary:ident = $binary_op:ident),*) => {
        $(pub fn $unary(self) -> Self {
            self.unary(Unary::$unary_op)
        })*
        $(pub fn $binary(self, other: impl Operand<'a>) -> Self {
            self.binary(Binary::$binary_op, other)
        })*
    };
}

impl<'a> Term<'a> {
    /// A constant of this term's dtype.
    pub fn like(self, value: impl Into<Number>) -> Self {
        self.terms.constant(self.dtype, value)
    }

    /// A launch-time number of this term's dtype.
    pub fn scalar(self, value: impl Into<Number>) -> Self {
        self.terms.scalar(self.dtype, value)
    }

    pub fn unary(self, op: Unary) -> Self {
        self.terms.push(self.dtype, Node::Unary(op, self.id))
    }

    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Self {
        let dtype = if op.is_comparison() { DType::Bool } else { self.dtype };
        self.terms.push(dtype, Node::Binary(op, self.id, other.beside(self).id))
    }

    functions! {
        unary: abs = Abs, sqrt = Sqrt, exp = Exp, expm1 = Expm1, log = Log, sin = Sin, cos = Cos,
            log1p = Log1p, floor = Floor, round = Round, tanh = Tanh, erf = Erf, erfc = Erfc;
        binary: min = Min, max = Max, pow = Pow, atan2 = Atan2, eq = Eq, ne = Ne, lt = Lt, le = Le
    }

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        other.beside(self).lt(self)
    }

    pub fn ge(self, other: impl Operand<'a>) -> Self {
        other.beside(self).le(self)
    }

    pub fn square(self) -> Self {
        self * self
    }

    pub fn fma(self, factor: Self, addend: Self) -> Self {
        self.terms.push(self.dtype, Node::Fma(self.id, factor.id, addend.id))
    }

    /// `then` where this is true.
    pub fn select(self, then: Self, otherwise: impl Operand<'a>) -> Self {
        self.terms.push(then.dtype, Node::Select(self.id, then.id, otherwise.beside(then).id))
    }

    pub fn cast(self, to: DType) -> Self {
        match (self.dtype, to) {
            (from, _) if from.stored() == to.stored() => Self { dtype: to, ..self },
            (DType::I8, _) => ((self.cast(DType::U8).cast(DType::I32) ^ 128.0) - 128.0).cast(to),
            (from, DType::I8) if from.is_float() => {
                self.cast(from.widened()).cast(DType::I32).max(-128.0).min(127.0).cast(to)
            }
            _ => self.terms.push(to, Node::Cast(to.stored(), self.id)),
        }
    }

    /// The same bits as another type of the same size.
    pub fn bitcast(self, to: DType) -> Self {
        if self.dtype.stored() == to.stored() {
            return Self { dtype: to, ..self };
        }
        self.terms.push(to, Node::Bitcast(to, self.id))
    }

    /// This term, raising `faults` wherever `ok` is false.
    pub fn require(self, ok: Self, faults: Faults) -> Self {
        self.terms.push(self.dtype, Node::Require(faults, ok.id, self.id))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Term<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }

        impl<'a> ops::$trait<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                other.like(self).binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
