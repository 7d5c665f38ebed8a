//! The kinds of work that a device is asked for.

use super::Key;
use crate::ops::Op;
use crate::program::{Builder, Val};
use crate::{Attrs, CustomKernel, Result, Tensor};

#[derive(Clone, Copy)]
pub(crate) enum Request<'a> {
    /// One input, copied to a buffer that it fills.
    Copy,
    Library(&'static Op, &'a Attrs),
    Custom(&'a CustomKernel),
}

impl<'a> Request<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::Copy => "copy",
            Self::Library(op, _) => op.name(),
            Self::Custom(kernel) => kernel.name(),
        }
    }

    /// The attributes that are tensors.
    pub fn tensors(self) -> impl Iterator<Item = &'a Tensor> {
        let attrs = match self {
            Self::Copy => None,
            Self::Library(_, attrs) => Some(attrs),
            Self::Custom(kernel) => Some(kernel.attrs()),
        };
        attrs.into_iter().flat_map(Attrs::tensors)
    }

    pub fn write_key(self, key: &mut Key) {
        match self {
            Self::Copy => key.word(0),
            Self::Custom(kernel) => {
                key.word(1);
                kernel.write_key(key);
            }
            Self::Library(op, attrs) => {
                key.word(std::ptr::from_ref(op).addr() as u64);
                key.attrs(attrs);
            }
        }
    }

    /// Adds the work to a program. `operands` are the inputs, then [`tensors`](Self::tensors).
    pub fn lower(self, builder: &Builder<'_>, operands: &[Val]) -> Result<Vec<Val>> {
        let outputs = match self {
            Self::Copy => vec![builder.copy(&operands[0])?],
            Self::Library(op, attrs) => op.lower(builder, operands, attrs)?,
            Self::Custom(kernel) => kernel.lower(builder, operands)?,
        };
        for output in &outputs {
            crate::ops::check_shape(self.name(), output.shape())?;
        }
        Ok(outputs)
    }
}
