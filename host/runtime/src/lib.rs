//! Runs work on open devices. Applications use these types through `registry-host`.

mod attrs;
mod custom;
mod device;
mod error;
mod graph;
mod ops;
mod options;
mod program;
mod tensor;

pub use attrs::{AttrValue, Attrs};
pub use custom::CustomKernel;
pub use device::{Device, HostMemory, Support, WeakDevice};
pub use error::{Error, Result};
pub use graph::Graph;
pub use ops::{Attribute, Op, ops, unknown};
pub use options::OpenOptions;
pub use tensor::layout::{MAX_AXES, element_count};
pub use tensor::{Element, Tensor};
