//! The parts that kernels are written with.
//!
//! An element has two forms in WGSL. Its *bits* are a `u32`, zero-extended, or a `vec2<u32>` for the
//! 64-bit types: that is what loads give and stores take. Its *value* has the WGSL type of the same
//! name, except that `f16`, `bf16` and `u8` stay as their bits until they are cast.

mod builder;
mod formula;
mod library;
mod operand;
mod segment;
mod value;
mod walk;

pub(crate) use builder::{Builder, ELEMENT_WORK, THREADS, emit};
pub(crate) use formula::Formula;
pub(crate) use library::is_code;
pub(crate) use operand::{Access, Operand};
pub(crate) use segment::declare_segmented_reduction;
pub(crate) use value::{binary, bits_type, cast, from_bits, to_bits, value_type};
pub(crate) use walk::{Walk, lanes_for};
