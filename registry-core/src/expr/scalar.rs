//! What each function of the vocabulary gives, on raw bits: a definition that a backend can run.

use half::{bf16, f16};

use super::{Binary, Unary};
use crate::{DType, Reducer};

/// Exact for every float type.
fn float(dtype: DType, bits: u64) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).to_f64(),
        DType::BF16 => bf16::from_bits(bits as u16).to_f64(),
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

fn float_bits(dtype: DType, value: f64) -> u64 {
    match dtype {
        DType::F16 => f16::from_f32(value as f32).to_bits().into(),
        DType::BF16 => bf16::from_f32(value as f32).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// Exact for every integer type and `bool`.
fn int(dtype: DType, bits: u64) -> i64 {
    match dtype {
        DType::I8 => (bits as i8).into(),
        DType::I32 => (bits as i32).into(),
        _ => bits as i64,
    }
}

fn int_bits(dtype: DType, value: i64) -> u64 {
    value as u64 & (u64::MAX >> (64 - width(dtype)))
}

fn width(dtype: DType) -> u32 {
    if dtype == DType::Bool { 1 } else { 8 * dtype.size() as u32 }
}

impl Unary {
    /// This function of the raw bits of a `dtype` value. The result means nothing unless it
    /// [accepts](Self::accepts) `dtype`.
    ///
    /// ```
    /// use registry_core::{DType, expr::Unary};
    ///
    /// let root = Unary::Sqrt.apply(DType::F32, 9f32.to_bits().into());
    /// assert_eq!(f32::from_bits(root as u32), 3.0);
    /// ```
    pub fn apply(self, dtype: DType, bits: u64) -> u64 {
        let on_float = |f: fn(f64) -> f64| float_bits(dtype, f(float(dtype, bits)));
        let on_int = |f: fn(i64) -> i64| int_bits(dtype, f(int(dtype, bits)));
        match self {
            Self::Neg if dtype.is_float() => on_float(|x| -x),
            Self::Abs if dtype.is_float() => on_float(f64::abs),
            Self::Neg => on_int(i64::wrapping_neg),
            Self::Abs => on_int(i64::wrapping_abs),
            Self::Not => on_int(|x| !x),
            Self::CountOnes => bits.count_ones().into(),
            Self::LeadingZeros => bits.leading_zeros().saturating_sub(64 - width(dtype)).into(),
            Self::Floor => on_float(f64::floor),
            Self::Ceil => on_float(f64::ceil),
            Self::Trunc => on_float(f64::trunc),
            Self::Round => on_float(f64::round_ties_even),
            Self::Sqrt => on_float(f64::sqrt),
            Self::Exp => on_float(libm::exp),
            Self::Expm1 => on_float(libm::expm1),
            Self::Log => on_float(libm::log),
            Self::Log1p => on_float(libm::log1p),
            Self::Sin => on_float(libm::sin),
            Self::Cos => on_float(libm::cos),
            Self::Tanh => on_float(libm::tanh),
            Self::Erf => on_float(libm::erf),
            Self::Erfc => on_float(libm::erfc),
        }
    }
}

impl Binary {
    /// This function of the raw bits of two `dtype` values. The result means nothing unless it
    /// [accepts](Self::accepts) `dtype`.
    pub fn apply(self, dtype: DType, a: u64, b: u64) -> u64 {
        if dtype.is_float() {
            self.on_floats(dtype, float(dtype, a), float(dtype, b))
        } else {
            self.on_ints(dtype, int(dtype, a), int(dtype, b))
        }
    }

    // `f64` has over twice the digits of `f32`, so arithmetic through it is rounded correctly.
    fn on_floats(self, dtype: DType, a: f64, b: f64) -> u64 {
        let value = match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Min | Self::Max if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Min => std::cmp::min_by(a, b, f64::total_cmp),
            Self::Max => std::cmp::max_by(a, b, f64::total_cmp),
            Self::Pow => libm::pow(a, b),
            Self::Atan2 => libm::atan2(a, b),
            Self::Eq => return (a == b).into(),
            Self::Ne => return (a != b).into(),
            Self::Lt => return (a < b).into(),
            Self::Le => return (a <= b).into(),
            Self::Rem | Self::And | Self::Or | Self::Xor | Self::Shl | Self::Shr => f64::NAN,
        };
        float_bits(dtype, value)
    }

    fn on_ints(self, dtype: DType, a: i64, b: i64) -> u64 {
        let count = b as u32 % width(dtype);
        let value = match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div | Self::Rem if b == 0 => 0,
            Self::Div => a.wrapping_div(b),
            Self::Rem => a.wrapping_rem(b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl => a << count,
            Self::Shr => a >> count,
            Self::Eq => (a == b).into(),
            Self::Ne => (a != b).into(),
            Self::Lt => (a < b).into(),
            Self::Le => (a <= b).into(),
            Self::Pow | Self::Atan2 => 0,
        };
        int_bits(dtype, value)
    }
}

/// What [`Node::Cast`](super::Node::Cast) gives for the raw bits of a `from` value.
pub fn cast(from: DType, to: DType, bits: u64) -> u64 {
    if from == to {
        return bits;
    }
    if from.is_float() {
        let value = float(from, bits);
        return match to {
            DType::Bool => (value != 0.0).into(),
            DType::U8 => (value as u8).into(),
            DType::I8 => int_bits(to, (value as i8).into()),
            DType::U32 => (value as u32).into(),
            DType::I32 => int_bits(to, (value as i32).into()),
            DType::I64 => int_bits(to, value as i64),
            _ => float_bits(to, value),
        };
    }
    let value = int(from, bits);
    match to {
        DType::Bool => (value != 0).into(),
        DType::F64 => float_bits(to, value as f64),
        // Through `f64`, a large `i64` would be rounded twice.
        _ if to.is_float() => float_bits(to, (value as f32).into()),
        _ => int_bits(to, value),
    }
}

/// What [`Node::Fma`](super::Node::Fma) gives for the raw bits of three `f32` or `f64` values.
pub fn fma(dtype: DType, a: u64, b: u64, c: u64) -> u64 {
    let [a, b, c] = [a, b, c].map(|bits| float(dtype, bits));
    match dtype {
        DType::F32 => libm::fmaf(a as f32, b as f32, c as f32).to_bits().into(),
        _ => float_bits(dtype, libm::fma(a, b, c)),
    }
}

impl Reducer {
    /// The function that combines two values.
    pub fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Max => Binary::Max,
            Self::Min => Binary::Min,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use DType::{BF16, Bool, F16, F32, F64, I32, I64, U8, U32};

    const MINUS_ONE: u64 = 0xffff_ffff;
    const I32_MIN: u64 = 0x8000_0000;

    fn single(value: f32) -> u64 {
        value.to_bits().into()
    }

    #[test]
    fn integers_wrap_and_never_trap() {
        assert_eq!(Binary::Div.apply(I32, I32_MIN, MINUS_ONE), I32_MIN);
        assert_eq!(Binary::Div.apply(I64, 1 << 63, u64::MAX), 1 << 63);
        assert_eq!(Binary::Rem.apply(U32, 7, 0), 0);
        assert_eq!(Binary::Mul.apply(U32, MINUS_ONE, MINUS_ONE), 1);
        assert_eq!(Binary::Shr.apply(I32, I32_MIN, 63), MINUS_ONE);
        assert_eq!(Binary::Shr.apply(U32, I32_MIN, 63), 1);
        assert_eq!(Binary::Lt.apply(I32, MINUS_ONE, 0), 1);
        assert_eq!(Unary::Abs.apply(I32, I32_MIN), I32_MIN);
        assert_eq!(Unary::LeadingZeros.apply(U32, 0), 32);
        assert_eq!(Unary::Not.apply(Bool, 1), 0);
    }

    #[test]
    fn floats_keep_nan_and_signed_zero() {
        assert!(float(F32, Binary::Min.apply(F32, single(1.0), single(f32::NAN))).is_nan());
        assert_eq!(Binary::Max.apply(F32, single(-0.0), single(0.0)), single(0.0));
        assert_eq!(Unary::Round.apply(F32, single(-0.5)), single(-0.0));
        let above_one = single(1.0 + f32::EPSILON);
        let error = fma(F32, above_one, above_one, single(-1.0 - 2.0 * f32::EPSILON));
        assert_eq!(error, single(f32::EPSILON * f32::EPSILON));
    }

    #[test]
    fn casts_saturate_wrap_and_round_once() {
        assert_eq!(cast(F32, U8, single(300.0)), 255);
        assert_eq!(cast(F32, I32, single(f32::NAN)), 0);
        assert_eq!(cast(F32, Bool, single(f32::NAN)), 1);
        assert_eq!(cast(I32, U8, 300), 44);
        assert_eq!(cast(F32, DType::I8, single(-300.0)), 0x80);
        assert_eq!(cast(DType::I8, I32, 0xff), MINUS_ONE);
        assert_eq!(cast(I32, I64, MINUS_ONE), u64::MAX);
        assert_eq!(cast(F64, F16, 65520f64.to_bits()), 0x7c00);
        assert_eq!(cast(Bool, BF16, 1), 0x3f80);
        let rounded_up = ((1u64 << 60) + (1 << 37)) as f32;
        assert_eq!(cast(I64, F32, (1 << 60) + (1 << 36) + 1), single(rounded_up));
    }
}
