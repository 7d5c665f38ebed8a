//! PTX instructions, and WGSL's scalar operations in terms of them.

mod arithmetic;
mod bits;
mod code;
mod convert;
mod float;
mod geometry;
mod memory;
mod operand;
mod target;
mod transcendental;
mod warp;

pub use arithmetic::{Op, Test};
pub use code::{Code, Gap, Label};
pub use convert::braced;
pub use memory::{Address, Leaf, Space};
pub use operand::{Operand, Ty};
pub use target::Target;
pub use warp::{Collective, FULL_WARP, Shuffle};
