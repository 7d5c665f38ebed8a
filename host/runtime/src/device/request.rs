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
    /// The same, with inputs at these rising positions that `full` makes from these attributes.
    Filling(&'static Op, &'a Attrs, &'a [(usize, Attrs)]),
    Custom(&'a CustomKernel),
}

impl<'a> Request<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::Copy => "copy",
            Self::Library(op, _) | Self::Filling(op, ..) => op.name(),
            Self::Custom(kernel) => kernel.name(),
        }
    }

    /// The attributes that are tensors.
    pub fn tensors(self) -> impl Iterator<Item = &'a Tensor> {
        let attrs = match self {
            Self::Copy => None,
            Self::Library(_, attrs) | Self::Filling(_, attrs, _) => Some(attrs),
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
            Self::Filling(op, attrs, fillings) => {
                key.word(2);
                Self::Library(op, attrs).write_key(key);
                key.list(fillings.iter().map(|(at, _)| *at as u64));
                fillings.iter().for_each(|(_, filling)| key.attrs(filling));
            }
        }
    }

    /// Adds the work to a program. `operands` are the inputs, then [`tensors`](Self::tensors).
    pub fn lower(self, builder: &Builder<'_>, operands: &[Val]) -> Result<Vec<Val>> {
        let outputs = match self {
            Self::Copy => vec![builder.copy(&operands[0])?],
            Self::Library(op, attrs) => op.lower(builder, operands, attrs)?,
            Self::Filling(op, attrs, fillings) => {
                let full = Op::find("full").ok_or_else(|| crate::ops::unknown("full", &[]))?;
                let mut operands = operands.to_vec();
                for (at, filling) in fillings {
                    operands.insert(*at, full.lower(builder, &[], filling)?.swap_remove(0));
                }
                op.lower(builder, &operands, attrs)?
            }
            Self::Custom(kernel) => kernel.lower(builder, operands)?,
        };
        for output in &outputs {
            crate::ops::check_shape(self.name(), output.shape())?;
        }
        Ok(outputs)
    }
}
