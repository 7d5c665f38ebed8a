//! The CUDA driver API: raw calls (`table`), checked calls (`library`), then owning types.

mod capture;
mod error;
mod graph;
mod library;
mod memory;
mod module;
mod queue;
mod table;
mod tensor_map;

pub use error::{Error, code};
pub use graph::{Graph, GraphBuilder, Node};
pub use library::{ComputeMode, Cuda, Gpu, LIBRARY, LoadError};
pub use memory::{DeviceMemory, HostMemory};
pub use module::{Function, Geometry, JitError};
pub use queue::{Current, Event, Queue};
pub use tensor_map::EncodedMap;
