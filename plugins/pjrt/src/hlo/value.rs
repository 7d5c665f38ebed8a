//! A tensor in a module, and its elementwise ops.

use std::fmt;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use registry_core::DType;

use super::module::{Module, Type};

/// A value of a module. Each op on it writes a line there.
#[derive(Clone, Copy)]
pub struct Value<'m> {
    pub module: &'m Module,
    pub id: usize,
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%v{}", self.id)
    }
}

impl<'m> Value<'m> {
    pub fn ty(self) -> Type {
        self.module.type_of(self.id)
    }

    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    pub fn shape(self) -> Vec<usize> {
        self.ty().shape
    }

    pub fn axes(self) -> Vec<usize> {
        (0..self.shape().len()).collect()
    }

    pub fn count(self) -> usize {
        self.shape().iter().product()
    }

    /// A constant of this value's type and shape, from raw bits.
    pub fn like_bits(self, bits: u64) -> Self {
        self.module.bits(self.dtype(), bits).splat(&self.shape())
    }

    /// An integer of this value's type and shape, or zero of any type.
    pub fn int(self, number: i64) -> Self {
        let unused_bits = 64 - 8 * self.dtype().size();
        self.like_bits(number as u64 & (u64::MAX >> unused_bits))
    }

    /// A number of this value's shape and type, which is `f32` or `f64`.
    pub fn float(self, number: f64) -> Self {
        let double = self.dtype() == DType::F64;
        self.like_bits(if double { number.to_bits() } else { (number as f32).to_bits().into() })
    }

    pub fn unary(self, name: &str) -> Self {
        self.module.op(name, &[self], "", self.ty())
    }

    pub fn binary(self, name: &str, other: Self) -> Self {
        self.module.op(name, &[self, other], "", self.ty())
    }

    /// Compares by `EQ`, `NE`, `LT`, `LE`, `GT` or `GE`.
    pub fn compare(self, direction: &str, other: Self) -> Self {
        let attribute =
            format!("comparison_direction = #stablehlo<comparison_direction {direction}>");
        self.module.op("compare", &[self, other], &attribute, Type::new(DType::Bool, &self.shape()))
    }

    pub fn is_nan(self) -> Self {
        self.compare("NE", self)
    }

    pub fn is_finite(self) -> Self {
        self.module.op("is_finite", &[self], "", Type::new(DType::Bool, &self.shape()))
    }

    /// The same value, where it is `f32` or `f64` with its origin hidden from the compiler.
    ///
    /// XLA rewrites floats by the laws of real numbers, and has no flag to stop it: `log(exp(x))`
    /// becomes `x`, `(x + a) + b` becomes `x + (a + b)`, and `x / c` becomes `x * (1 / c)`. Its own
    /// barrier would stop fusion too. An exclusive or with a zero that arrives at run time stops
    /// only the rewrites, and costs one instruction in a fused loop.
    pub fn opaque(self) -> Self {
        let integer = match self.dtype() {
            DType::F32 => DType::I32,
            DType::F64 => DType::I64,
            _ => return self,
        };
        let zero = self.module.runtime_zero().convert(integer).splat(&self.shape());
        self.bitcast(integer).binary("xor", zero).bitcast(self.dtype())
    }

    /// What `yes` gives if this 0-d value is true, else what `no` gives. Only that one is computed.
    pub fn branch(self, yes: impl FnOnce() -> Self, no: impl FnOnce() -> Self) -> Self {
        let mut results = Vec::new();
        let first = self.module.region(&[], |_| {
            let value = yes();
            results.push(value.ty());
            vec![value]
        });
        let second = self.module.region(&[], |_| vec![no()]);
        self.module.op_with("if", &[self], &[first, second], "", results)[0]
    }

    /// `yes` where this is true, else `no`. This may be 0-d.
    pub fn select(self, yes: Self, no: Self) -> Self {
        self.module.op("select", &[self, yes, no], "", yes.ty())
    }

    /// StableHLO's own conversion, which leaves floats outside an integer's range undefined.
    pub fn convert(self, to: DType) -> Self {
        self.retype("convert", to)
    }

    /// This value in the type that its arithmetic happens in.
    pub fn widen(self) -> Self {
        self.convert(self.dtype().widened())
    }

    pub fn bitcast(self, to: DType) -> Self {
        self.retype("bitcast_convert", to)
    }

    fn retype(self, name: &str, to: DType) -> Self {
        if self.dtype() == to {
            return self;
        }
        self.module.op(name, &[self], "", Type::new(to, &self.shape()))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $name:literal,)*) => {$(
        impl $operator for Value<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary($name, other)
            }
        }
    )*};
}

operators! {
    Add add "add",
    Sub sub "subtract",
    Mul mul "multiply",
    Div div "divide",
    BitAnd bitand "and",
    BitOr bitor "or",
}

impl Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary("negate")
    }
}

impl Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary("not")
    }
}
