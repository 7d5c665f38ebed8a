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
mod segments;
mod shape;
mod value;
mod view;

pub use custom::{compile_error, custom_kernel};
pub use op::check_claimed;
pub use program::{Port, Program};
pub use segments::{Location, Segment, segments};

/// What the lowering needs to know of a device.
#[derive(Clone, Copy, Default)]
pub struct Target {
    pub is_gpu: bool,
    pub has_f64: bool,
}
