//! The types of a file's elements, and converting one to a dtype without changing its value.

use std::fmt;

use registry_core::DType;
use registry_core::expr::cast;
use registry_runtime::Device;

/// The type of a file's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    Float(DType),
    Float8(Float8),
    Bool,
    Int { signed: bool, bytes: usize },
}

/// The floats of one byte, named by their bits of exponent and of mantissa.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Float8 {
    /// It has no infinities, and only its greatest magnitude is NaN.
    E4M3,
    /// The upper half of an `f16`.
    E5M2,
    /// The `Fnuz` types have no infinities, and NaN takes the place of negative zero.
    E4M3Fnuz,
    E5M2Fnuz,
    /// An unsigned power of two, used for the scales of blocks.
    E8M0,
}

impl Float8 {
    fn decode(self, byte: u8) -> f64 {
        let (mantissa_bits, bias) = match (self, byte) {
            (Self::E5M2, _) => return half::f16::from_bits(u16::from(byte) << 8).to_f64(),
            (Self::E4M3, 0x7f | 0xff) | (Self::E4M3Fnuz | Self::E5M2Fnuz, 0x80) => return f64::NAN,
            (Self::E8M0, 0xff) => return f64::NAN,
            (Self::E8M0, _) => return power_of_two(i32::from(byte) - 127),
            (Self::E4M3, _) => (3, 7),
            (Self::E4M3Fnuz, _) => (3, 8),
            (Self::E5M2Fnuz, _) => (2, 16),
        };
        let exponent = i32::from(byte & 0x7f) >> mantissa_bits;
        let mantissa = i32::from(byte) & ((1 << mantissa_bits) - 1);
        // A subnormal has no leading one, and the exponent of the least normal number.
        let significand = mantissa + (i32::from(exponent > 0) << mantissa_bits);
        let magnitude =
            f64::from(significand) * power_of_two(exponent.max(1) - bias - mantissa_bits);
        if byte & 0x80 == 0 { magnitude } else { -magnitude }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Stored {
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            _ if dtype.is_float() => Self::Float(dtype),
            _ => Self::Int {
                signed: matches!(dtype, DType::I8 | DType::I32 | DType::I64),
                bytes: dtype.size(),
            },
        }
    }

    pub fn dtype(self) -> Option<DType> {
        DType::ALL.iter().copied().find(|&dtype| Self::of(dtype) == self)
    }

    /// The dtype that a tensor of these is loaded as, where floats are to become `floats`.
    pub fn held_on(self, device: &Device, floats: Option<DType>) -> Option<DType> {
        let choices = match self {
            Self::Int { bytes, .. } => {
                [self.dtype(), (bytes >= 4).then_some(DType::I64), Some(DType::I32)]
            }
            Self::Bool => [self.dtype(), None, None],
            Self::Float(_) | Self::Float8(_) => [floats.or(self.dtype()), None, None],
        };
        choices.into_iter().flatten().find(|&dtype| device.require(dtype).is_ok())
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_) | Self::Float8(_))
    }

    pub fn size(self) -> usize {
        match self {
            Self::Float(dtype) => dtype.size(),
            Self::Float8(_) | Self::Bool => 1,
            Self::Int { bytes, .. } => bytes,
        }
    }

    #[inline]
    pub fn decode(self, bits: u64) -> Exact {
        match self {
            Self::Float(dtype) => Exact::Float(f64::from_bits(cast(dtype, DType::F64, bits))),
            Self::Float8(format) => Exact::Float(format.decode(bits as u8)),
            Self::Bool => Exact::Int((bits != 0).into()),
            Self::Int { signed: false, .. } => Exact::Int(bits.into()),
            Self::Int { signed: true, bytes } => {
                Exact::Int(((bits << (64 - 8 * bytes)) as i64 >> (64 - 8 * bytes)).into())
            }
        }
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Float(dtype) => dtype.fmt(f),
            Self::Float8(format) => write!(f, "F8_{}", format!("{format:?}").to_uppercase()),
            Self::Bool => f.write_str("bool"),
            Self::Int { signed, bytes } => {
                write!(f, "{}int{}", if signed { "" } else { "u" }, 8 * bytes)
            }
        }
    }
}

/// The value of an element of any type, held exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exact {
    /// An integer, or a `bool` as 0 or 1.
    Int(i128),
    /// A float.
    Float(f64),
}

impl Exact {
    /// Its bits as `dtype`, or `None` if it is beyond that dtype's range.
    ///
    /// A float dtype rounds to nearest, an integer dtype drops the fraction, and `bool` is true for
    /// all but zero. Unlike the op `cast`, this never saturates, wraps or makes an infinity.
    #[inline]
    pub fn to_bits(self, dtype: DType) -> Option<u64> {
        match (self, Stored::of(dtype)) {
            (Self::Int(value), Stored::Bool) => Some((value != 0).into()),
            (Self::Int(value), Stored::Int { .. }) => {
                let bits = value as u64 & (u64::MAX >> (64 - 8 * dtype.size()));
                (Stored::of(dtype).decode(bits) == self).then_some(bits)
            }
            (Self::Int(value), _) => {
                // Through `f64`, a large integer would be rounded twice.
                let nearest =
                    if dtype == DType::F64 { value as f64 } else { (value as f32).into() };
                Self::Float(nearest).to_bits(dtype)
            }
            (Self::Float(value), Stored::Bool) => Some((value != 0.0).into()),
            (Self::Float(value), Stored::Int { .. }) => {
                value.is_finite().then(|| Self::Int(value as i128).to_bits(dtype))?
            }
            (Self::Float(value), _) => {
                let bits = cast(DType::F64, dtype, value.to_bits());
                // Every float dtype holds the magnitudes up to the greatest `f16`.
                let fits = value.abs() <= 65504.0
                    || !value.is_finite()
                    || f64::from_bits(cast(dtype, DType::F64, bits)).is_finite();
                fits.then_some(bits)
            }
        }
    }
}

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => value.fmt(f),
            Self::Float(value) if value.abs() < 1e16 => value.fmt(f),
            // What came from an `f32` reads best with that type's digits.
            Self::Float(value) if f64::from(value as f32) == value => {
                write!(f, "{:e}", value as f32)
            }
            Self::Float(value) => write!(f, "{value:e}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use DType::{BF16, Bool, F16, F32, F64, I32, I64, U8, U32};
    use Exact::{Float, Int};

    use super::*;

    #[test]
    fn each_dtype_takes_the_ends_of_its_range_and_nothing_beyond() {
        let ends: [(DType, i128, i128); 5] = [
            (DType::I8, -128, 127),
            (U8, 0, 255),
            (U32, 0, u32::MAX.into()),
            (I32, i32::MIN.into(), i32::MAX.into()),
            (I64, i64::MIN.into(), i64::MAX.into()),
        ];
        for (dtype, low, high) in ends {
            let back = |value| Int(value).to_bits(dtype).map(|bits| Stored::of(dtype).decode(bits));
            let expected = [None, Some(Int(low)), Some(Int(high)), None];
            assert_eq!([low - 1, low, high, high + 1].map(back), expected);
            for value in [f64::NAN, f64::INFINITY, high as f64 + 1.0, -1e300] {
                assert_eq!(Float(value).to_bits(dtype), None, "{value} as {dtype}");
            }
        }
        for (dtype, fits, overflows) in [(F16, 65519.0, 65520.0), (BF16, 3.39e38, 3.4e38)] {
            assert!(Float(-fits).to_bits(dtype).is_some());
            assert_eq!(Float(-overflows).to_bits(dtype), None);
        }
        assert_eq!((Int(70000).to_bits(F16), Float(1e40).to_bits(F32)), (None, None));
    }

    #[test]
    fn what_fits_is_rounded_once_or_truncated() {
        assert_eq!(Float(-2.9).to_bits(I32), Some((-2i32 as u32).into()));
        assert_eq!(Float(f64::NEG_INFINITY).to_bits(F16), Some(0xfc00));
        assert_eq!(Int(u64::MAX.into()).to_bits(F64), Some(2f64.powi(64).to_bits()));
        let above_a_tie = (1 << 60) + (1 << 36) + 1;
        let rounded_up = ((1u64 << 60) + (1 << 37)) as f32;
        assert_eq!(Int(above_a_tie).to_bits(F32), Some(rounded_up.to_bits().into()));
        assert_eq!([Int(256), Float(-0.0)].map(|it| it.to_bits(Bool)), [Some(1), Some(0)]);
    }
}
