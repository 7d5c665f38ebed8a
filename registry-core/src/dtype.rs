//! Element types.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of a tensor's elements. Elements are packed and in the host's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 half precision.
    F16,
    /// The upper 16 bits of an `f32`.
    BF16,
    /// IEEE 754 double precision.
    F64,
    /// Signed, 32 bits.
    I32,
    /// Signed, 64 bits.
    I64,
    /// Unsigned, 32 bits.
    U32,
    /// Unsigned, 8 bits.
    U8,
    /// One byte that holds 0 or 1.
    Bool,
    /// Signed, 8 bits. The host keeps it in `u8` buffers, so a backend never sees it.
    I8,
}

impl DType {
    /// Every dtype that this release knows. A later one may add more.
    pub const ALL: &'static [Self] = &[
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::F64,
        Self::I32,
        Self::I64,
        Self::U32,
        Self::U8,
        Self::Bool,
        Self::I8,
    ];

    /// The dtypes of buffers, op specs and expressions, which are all that a backend meets.
    pub const STORED: &'static [Self] = Self::ALL.split_at(Self::I8 as usize).0;

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// The name used in reports and on the command line, such as `f32`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F64 => "f64",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U32 => "u32",
            Self::U8 => "u8",
            Self::Bool => "bool",
            Self::I8 => "i8",
        }
    }

    /// The dtype with this [`name`](Self::name), in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name().eq_ignore_ascii_case(name))
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16 | Self::F64)
    }

    /// Whether this is an integer type. `bool` is not one.
    pub const fn is_int(self) -> bool {
        matches!(self, Self::I32 | Self::I64 | Self::U32 | Self::U8 | Self::I8)
    }

    /// The type that arithmetic on this one happens in: `f32` for the half types, `u32` for `u8`,
    /// and `i32` for `i8`.
    pub const fn widened(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            Self::U8 => Self::U32,
            Self::I8 => Self::I32,
            other => other,
        }
    }

    /// The one of [`STORED`](Self::STORED) whose buffers hold this type's bits. A device that has that
    /// one has this one too.
    pub const fn stored(self) -> Self {
        match self {
            Self::I8 => Self::U8,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
