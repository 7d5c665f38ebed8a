//! The inputs of an op: tensors, and numbers in place of 0-d tensors.

use registry_ir::Number;

use crate::tensor::Tensor;

/// A tensor or a number, as an input of [`Device::call`](crate::Device::call).
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a>(pub(super) Kind<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind<'a> {
    Tensor(&'a Tensor),
    Number(Number),
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self(Kind::Tensor(tensor))
    }
}

macro_rules! numbers {
    ($($kind:ident: $($type:ty),*;)*) => {$($(
        impl From<$type> for Operand<'_> {
            fn from(number: $type) -> Self {
                Self(Kind::Number(Number::$kind(number.into())))
            }
        }
    )*)*};
}

numbers! {
    Bool: bool;
    Int: u8, i32, u32, i64;
    Float: half::f16, half::bf16, f32, f64;
}
