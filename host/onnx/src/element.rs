//! ONNX's element types, and the dtypes that hold them.

use std::fmt;

use registry_core::DType;
use registry_runtime::Device;

/// The type of the elements of a model's tensor. ONNX has more of them than there are dtypes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ElementType(i64);

/// The name of each type, in the order of ONNX's numbers for them.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "undefined", "f32", "u8", "i8", "u16", "i16", "i32", "i64", "string", "bool", "f16", "f64", "u32",
    "u64", "complex64", "complex128", "bf16", "f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "u4",
    "i4", "f4e2m1", "f8e8m0", "u2", "i2",
];

impl ElementType {
    pub(crate) const F32: Self = Self(1);
    pub(crate) const U8: Self = Self(2);
    pub(crate) const I8: Self = Self(3);
    pub(crate) const U16: Self = Self(4);
    pub(crate) const I16: Self = Self(5);
    pub(crate) const I32: Self = Self(6);
    pub(crate) const I64: Self = Self(7);
    pub(crate) const BOOL: Self = Self(9);
    const F16: Self = Self(10);
    const F64: Self = Self(11);
    pub(crate) const U32: Self = Self(12);
    pub(crate) const U64: Self = Self(13);
    const BF16: Self = Self(16);

    pub(crate) fn from_code(code: i64) -> Self {
        Self(code)
    }

    /// Its name, such as `f32` or `u16`.
    pub fn name(self) -> &'static str {
        usize::try_from(self.0).ok().and_then(|at| NAMES.get(at).copied()).unwrap_or("unknown")
    }

    fn own_dtype(self) -> Option<DType> {
        Some(match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::F64 => DType::F64,
            Self::I8 => DType::I8,
            Self::I32 => DType::I32,
            Self::I64 => DType::I64,
            Self::U8 => DType::U8,
            Self::U32 => DType::U32,
            Self::BOOL => DType::Bool,
            _ => return None,
        })
    }

    /// The dtype of the tensors that hold it on `device`, if there is one.
    ///
    /// That is the dtype of the same name where the device has it. Otherwise 16-bit integers
    /// are held in `i32`, `u64` as the same bits in `i64`, and `i64` in `i32`.
    pub fn dtype_on(self, device: &Device) -> Option<DType> {
        let other = match self {
            Self::I16 | Self::U16 | Self::I64 => Some(DType::I32),
            Self::U64 => Some(DType::I64),
            _ => None,
        };
        let choices = [self.own_dtype(), other];
        choices.into_iter().flatten().find(|&dtype| device.require(dtype).is_ok())
    }

    /// The bytes of one element in a file, for the types that can run.
    pub(crate) fn size(self) -> Option<usize> {
        match self {
            Self::I16 | Self::U16 => Some(2),
            Self::U64 => Some(8),
            _ => self.own_dtype().map(DType::size),
        }
    }

    pub(crate) fn is_float(self) -> bool {
        self.own_dtype().is_some_and(DType::is_float)
    }

    pub(crate) fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The least and the greatest value of an integer type of at most 32 bits.
    pub(crate) fn range(self) -> Option<(i64, i64)> {
        let bits = 8 * self.size().filter(|&size| size <= 4 && !self.is_float())?;
        Some(match self {
            Self::BOOL => (0, 1),
            _ if self.is_signed() => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
            _ => (0, (1 << bits) - 1),
        })
    }

    /// The value of this integer type that has the low bits of `value`.
    pub(crate) fn wrap(self, value: i64) -> i64 {
        match self.range() {
            _ if self == Self::BOOL => i64::from(value != 0),
            Some((least, most)) => (value.wrapping_sub(least) & (most - least)) + least,
            None => value,
        }
    }
}

impl serde::Serialize for ElementType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
