//! Typed scalars: registers and constants.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ty {
    Bool,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
}

impl Ty {
    pub fn bytes(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn bits(self) -> u32 {
        if self == Self::Bool { 1 } else { self.bytes() * 8 }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }

    /// The unsigned integer of a 32- or 64-bit type's width.
    pub fn unsigned(self) -> Self {
        if self.bytes() == 8 { Self::U64 } else { Self::U32 }
    }

    /// The suffix of an instruction that only moves values.
    pub fn moved(self) -> &'static str {
        if self == Self::F16 { "b16" } else { self.suffix() }
    }

    /// The suffix of a bitwise instruction.
    pub fn untyped(self) -> &'static str {
        match self.bytes() {
            1 => "pred",
            2 => "b16",
            4 => "b32",
            _ => "b64",
        }
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Bool => "pred",
            Self::I32 => "s32",
            Self::U32 => "u32",
            Self::I64 => "s64",
            Self::U64 => "u64",
            Self::F16 => "f16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }

    /// The constant with the low bits of `bits`.
    pub fn constant(self, bits: i128) -> Operand {
        Operand { ty: self, kind: Kind::Constant(bits as u64 & (u64::MAX >> (64 - self.bits()))) }
    }

    /// The constant nearest to `value`.
    pub fn number(self, value: f64) -> Operand {
        self.constant(match self {
            Self::F16 => half::f16::from_f64(value).to_bits().into(),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits().into(),
            _ => value as i128,
        })
    }

    pub fn zero(self) -> Operand {
        self.constant(0)
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.suffix())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Register(u32),
    Constant(u64),
}

/// Registers are declared untyped, so a change of `ty` within one width is a free bit cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub ty: Ty,
    kind: Kind,
}

impl Operand {
    pub const TRUE: Self = Self { ty: Ty::Bool, kind: Kind::Constant(1) };
    pub const FALSE: Self = Self { ty: Ty::Bool, kind: Kind::Constant(0) };

    pub(super) fn register(ty: Ty, id: u32) -> Self {
        Self { ty, kind: Kind::Register(id) }
    }

    pub fn id(self) -> Option<u32> {
        match self.kind {
            Kind::Register(id) => Some(id),
            Kind::Constant(_) => None,
        }
    }

    /// A constant's bits.
    pub fn bits(self) -> Option<u64> {
        match self.kind {
            Kind::Register(_) => None,
            Kind::Constant(bits) => Some(bits),
        }
    }

    /// The value of an integer or boolean constant.
    pub fn integer(self) -> Option<i128> {
        let bits = self.bits().filter(|_| !self.ty.is_float())?;
        Some(match self.ty {
            Ty::I32 => (bits as i32).into(),
            Ty::I64 => (bits as i64).into(),
            _ => bits.into(),
        })
    }

    pub fn retyped(self, ty: Ty) -> Self {
        Self { ty, ..self }
    }
}

impl From<u32> for Operand {
    fn from(value: u32) -> Self {
        Ty::U32.constant(value.into())
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.kind, self.ty) {
            (Kind::Register(id), ty) => match ty.bytes() {
                1 => write!(f, "%p{id}"),
                2 => write!(f, "%h{id}"),
                4 => write!(f, "%r{id}"),
                _ => write!(f, "%d{id}"),
            },
            (Kind::Constant(bits), Ty::F32) => write!(f, "0f{bits:08X}"),
            (Kind::Constant(bits), Ty::F64) => write!(f, "0d{bits:016X}"),
            (Kind::Constant(bits), Ty::I32) => write!(f, "{}", bits as i32),
            (Kind::Constant(bits), Ty::U32 | Ty::Bool) => write!(f, "{bits}"),
            (Kind::Constant(bits), _) => write!(f, "0x{bits:X}"),
        }
    }
}
