//! The layout of the variable that a launch's scalars fill.

pub use naga::ScalarKind;
use naga::{AddressSpace, ArraySize, GlobalVariable, Handle, Module, Scalar, TypeInner};

use crate::{Error, Shader, limits};

/// A `var<uniform>` or `var<immediate>`, as a list of scalars.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameters {
    /// The variable's name.
    pub name: String,
    /// Its scalars, in the order of their declarations. A matrix goes column by column.
    pub fields: Vec<Field>,
    /// The 32-bit words that it covers, without the padding that ends a struct.
    pub words: usize,
}

/// One scalar of [`Parameters`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// How the source would refer to it, such as `params.origin.y`.
    pub name: String,
    /// Where it lies, in bytes from the start of the variable.
    pub offset: usize,
    /// Whether it is a float, or a signed or unsigned integer.
    pub kind: ScalarKind,
    /// Its size in bytes.
    pub bytes: usize,
}

impl Shader<'_> {
    /// The `var<uniform>`s and `var<immediate>` that the entry point uses.
    pub fn parameter_variables(&self) -> impl Iterator<Item = Handle<GlobalVariable>> {
        let holds = |space| matches!(space, AddressSpace::Uniform | AddressSpace::Immediate);
        self.used_globals().filter(move |(_, it)| holds(it.space)).map(|(handle, _)| handle)
    }

    /// The layout of one of the [`parameter_variables`](Self::parameter_variables).
    pub fn parameters(&self, variable: Handle<GlobalVariable>) -> Result<Parameters, Error> {
        let (module, global) = (&self.module, &self.module.global_variables[variable]);
        let (name, ty) = (global.name.clone().unwrap_or_default(), &module.types[global.ty].inner);
        let size = |ty: &TypeInner| ty.try_size(module.to_ctx()).unwrap_or(u32::MAX);
        if size(ty) > limits::PARAMETER_BYTES {
            let (bytes, limit) = (size(ty), limits::PARAMETER_BYTES);
            let message =
                format!("`{name}` holds {bytes} bytes; the limit is {limit}: use a storage buffer");
            return Err(self.error(module.global_variables.get_span(variable), message));
        }
        let filled = match ty {
            TypeInner::Struct { members, .. } => {
                members.last().map_or(0, |last| last.offset + size(&module.types[last.ty].inner))
            }
            _ => size(ty),
        };
        let mut fields = Vec::new();
        flatten(module, ty, &name, 0, &mut fields);
        Ok(Parameters { name, fields, words: filled.div_ceil(4) as usize })
    }
}

fn flatten(module: &Module, ty: &TypeInner, name: &str, offset: u32, fields: &mut Vec<Field>) {
    let mut part = |ty: &TypeInner, suffix: std::fmt::Arguments<'_>, start: u32| {
        flatten(module, ty, &format!("{name}{suffix}"), offset + start, fields);
    };
    match *ty {
        TypeInner::Scalar(Scalar { kind, width }) => {
            let (offset, bytes) = (offset as usize, width.into());
            fields.push(Field { name: name.to_owned(), offset, kind, bytes });
        }
        TypeInner::Vector { size, scalar } => {
            for (at, letter) in (0..size as u32).zip("xyzw".chars()) {
                let start = at * u32::from(scalar.width);
                part(&TypeInner::Scalar(scalar), format_args!(".{letter}"), start);
            }
        }
        TypeInner::Matrix { columns, rows, scalar } => {
            let stride = (rows as u32).next_power_of_two() * u32::from(scalar.width);
            for at in 0..columns as u32 {
                part(
                    &TypeInner::Vector { size: rows, scalar },
                    format_args!("[{at}]"),
                    at * stride,
                );
            }
        }
        TypeInner::Array { base, size: ArraySize::Constant(count), stride } => {
            for at in 0..count.get() {
                part(&module.types[base].inner, format_args!("[{at}]"), at * stride);
            }
        }
        TypeInner::Struct { ref members, .. } => {
            for member in members {
                let name = member.name.as_deref().unwrap_or_default();
                part(&module.types[member.ty].inner, format_args!(".{name}"), member.offset);
            }
        }
        _ => {}
    }
}
