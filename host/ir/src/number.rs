//! Numbers that callers write, before they have a dtype.

use std::fmt;

use registry_core::DType;

/// A number in an attribute or in place of a tensor. An `i64` doesn't always fit an `f64`.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// A truth value.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// Any other number.
    Float(f64),
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl From<usize> for Number {
    fn from(value: usize) -> Self {
        Self::Int(value as i64)
    }
}

impl Number {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// Two words that are equal only for the same number of the same kind.
    pub fn words(self) -> [u64; 2] {
        match self {
            Self::Bool(value) => [0, value.into()],
            Self::Int(value) => [1, value as u64],
            Self::Float(value) => [2, value.to_bits()],
        }
    }

    /// The dtype that it has when no tensor beside it says otherwise.
    pub(crate) fn own_dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I32,
            Self::Float(_) => DType::F32,
        }
    }

    /// Whether an element of `dtype` holds it. A float type takes any number, and rounds it.
    pub(crate) fn fits(self, dtype: DType) -> bool {
        let range = match (dtype, self) {
            (DType::I64, Self::Int(_)) => return true,
            (DType::I64, _) => i64::MIN as f64..i64::MAX as f64,
            (DType::I32, _) => i32::MIN.into()..f64::from(i32::MAX) + 1.0,
            (DType::U32, _) => 0.0..f64::from(u32::MAX) + 1.0,
            (DType::U8, _) => 0.0..256.0,
            (DType::I8, _) => -128.0..128.0,
            (DType::Bool, _) => 0.0..2.0,
            _ => return true,
        };
        range.contains(&self.to_f64()) && self.to_f64().fract() == 0.0
    }

    /// The nearest value of the float type `dtype`.
    pub(crate) fn rounded(self, dtype: DType) -> f64 {
        f64::from_bits(registry_core::expr::cast(dtype, DType::F64, self.bits(dtype)))
    }

    /// Whether the float type `dtype` holds it to its full precision: with no overflow or underflow.
    pub(crate) fn is_in_range_of(self, dtype: DType) -> bool {
        let least_normal = match dtype {
            DType::F64 => return true,
            DType::F16 => half::f16::MIN_POSITIVE.to_f64(),
            _ => f32::MIN_POSITIVE.into(),
        };
        let (value, rounded) = (self.to_f64(), self.rounded(dtype));
        value == 0.0 || !value.is_finite() || (rounded.is_finite() && value.abs() >= least_normal)
    }

    /// The bits of the nearest value of `dtype`, saturating for integers.
    pub(crate) fn bits(self, dtype: DType) -> u64 {
        let float = self.to_f64();
        let int = if let Self::Int(value) = self { value } else { float as i64 };
        match dtype {
            DType::F32 => (float as f32).to_bits().into(),
            DType::F64 => float.to_bits(),
            DType::F16 => half::f16::from_f64(float).to_bits().into(),
            DType::BF16 => half::bf16::from_f64(float).to_bits().into(),
            DType::I32 => u64::from(int.clamp(i32::MIN.into(), i32::MAX.into()) as u32),
            DType::U32 => int.clamp(0, u32::MAX.into()) as u64,
            DType::U8 => int.clamp(0, u8::MAX.into()) as u64,
            DType::I8 => u64::from(int.clamp(i8::MIN.into(), i8::MAX.into()) as u8),
            DType::Bool => u64::from(float != 0.0),
            _ => int as u64,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}
