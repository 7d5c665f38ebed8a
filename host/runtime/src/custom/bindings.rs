//! What a caller gives a WGSL kernel's variables, by name.

use registry_core::DType;

use crate::scalars::KernelScalar;
use crate::tensor::Tensor;

/// The values of a WGSL kernel's variables, for [`CustomKernel::run_named`](crate::CustomKernel::run_named).
///
/// A name with dots, such as `params.dt`, sets one member of a struct.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KernelBindings(pub(super) Vec<(String, KernelValue)>);

/// The contents of a variable, or of a part of one.
///
/// Numbers take the types that the kernel declares, and are laid out with its padding.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum KernelValue {
    /// A tensor's bytes, in row-major order. As a member of a struct, it gives the 32-bit numbers
    /// there, which can then differ between the replays of a graph.
    Tensor(Tensor),
    /// A new tensor of zeros.
    Zeros(DType, Vec<usize>),
    /// One scalar.
    Number(KernelScalar),
    /// The elements or members in order, where a matrix goes column by column. Lists of numbers may
    /// be nested or flat.
    List(Vec<KernelValue>),
    /// A struct's members by name, or a vector's components by their letters. A member whose name
    /// starts with `_` is zero if it is left out.
    Fields(Vec<(String, KernelValue)>),
    /// A whole variable that the caller has laid out.
    Bytes(Vec<u8>),
}

impl KernelBindings {
    /// No values.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Sets a variable or a member. A tensor that is given by value, and that nothing else holds, is
    /// updated where it lies.
    pub fn with(mut self, name: &str, value: impl Into<KernelValue>) -> Self {
        self.set(name, value);
        self
    }

    /// Makes a variable start as a new tensor of zeros.
    pub fn zeros(self, name: &str, dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        self.with(name, KernelValue::Zeros(dtype, shape.as_ref().to_vec()))
    }

    /// As [`with`](Self::with), in place. It replaces what was there.
    pub fn set(&mut self, name: &str, value: impl Into<KernelValue>) {
        let (mut fields, mut name) = (&mut self.0, name);
        // Types don't nest so deeply, and what is left of a longer name is reported as unknown.
        for _ in 0..256 {
            let Some((outer, rest)) = name.split_once('.') else { break };
            let place = entry(fields, outer);
            if !matches!(place, KernelValue::Fields(_)) {
                *place = KernelValue::Fields(Vec::new());
            }
            let KernelValue::Fields(inner) = place else { unreachable!("it has just been set") };
            (fields, name) = (inner, rest);
        }
        *entry(fields, name) = value.into();
    }

    /// The tensor that a variable has now, if it has one. After
    /// [`CustomKernel::update`](crate::CustomKernel::update), each `read_write` variable does.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        match self.0.iter().find(|(known, _)| known == name) {
            Some((_, KernelValue::Tensor(tensor))) => Some(tensor),
            _ => None,
        }
    }
}

fn entry<'a>(fields: &'a mut Vec<(String, KernelValue)>, name: &str) -> &'a mut KernelValue {
    let at = fields.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
        fields.push((name.to_owned(), KernelValue::Fields(Vec::new())));
        fields.len() - 1
    });
    &mut fields[at].1
}

impl<T: Into<KernelScalar>> From<T> for KernelValue {
    fn from(number: T) -> Self {
        Self::Number(number.into())
    }
}

impl From<Tensor> for KernelValue {
    fn from(tensor: Tensor) -> Self {
        // A variable's clone is an ordinary tensor, so no graph sees what the kernel does to it.
        Self::from(&tensor)
    }
}

impl From<&Tensor> for KernelValue {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

impl<T: Into<Self>, const N: usize> From<[T; N]> for KernelValue {
    fn from(items: [T; N]) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Self>> From<Vec<T>> for KernelValue {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// A struct with these members.
impl From<KernelBindings> for KernelValue {
    fn from(members: KernelBindings) -> Self {
        Self::Fields(members.0)
    }
}
