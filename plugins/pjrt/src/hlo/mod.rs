//! Lowers ops and graphs to StableHLO text.
//!
//! Every argument and result of a module has one axis, as every buffer does. Ops are written in
//! MLIR's generic form, which changes least between releases.

mod attention;
mod custom;
mod expr;
mod indexed;
mod linalg;
mod math;
mod module;
mod op;
mod program;
mod ranges;
mod reduce;
mod rows;
mod scatter;
mod shape;
mod value;
mod view;

pub use custom::{compile_error, custom_kernel};
pub use program::{Port, Program};
