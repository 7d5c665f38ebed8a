//! The Rust types that tensors are made from.

use half::{bf16, f16};
use registry_core::DType;

/// A Rust type with a [`DType`]: `f32`, `f64`, [`f16`](struct@f16), [`bf16`], `i32`, `i64`, `u32`,
/// `u8`, `i8` or `bool`.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// Its dtype.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    pub trait Sealed: bytemuck::NoUninit {
        /// A type of the same size for which any bits are valid.
        type Raw: bytemuck::Pod;

        fn from_raw(raw: Vec<Self::Raw>) -> Vec<Self>;
    }
}

macro_rules! elements {
    ($($type:ty = $dtype:ident),*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Sealed for $type {
            type Raw = Self;

            fn from_raw(raw: Vec<Self>) -> Vec<Self> {
                raw
            }
        }
    )*};
}

elements!(
    f32 = F32,
    f64 = F64,
    f16 = F16,
    bf16 = BF16,
    i32 = I32,
    i64 = I64,
    u32 = U32,
    u8 = U8,
    i8 = I8
);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Sealed for bool {
    type Raw = u8;

    fn from_raw(raw: Vec<u8>) -> Vec<Self> {
        raw.into_iter().map(|byte| byte != 0).collect()
    }
}
