//! Runs ONNX models. Applications use these types through `registry-host`.
//!
//! The modules are layers, and each uses only those before it:
//!
//! | module | its job |
//! |---|---|
//! | `dim`, `element`, `stop`, `value` | ONNX's types, a node's failures, and values on the host or the device |
//! | `file` | reading the protobuf within stated limits, and streaming weights to a device |
//! | `operators` | each operator, as an expansion into the library's ops |
//! | `fold` | arithmetic on shapes, on the host |
//! | `program` | sorting nodes, inlining functions, numbering values, and listing what can't run |
//! | `evaluate` | walking a graph's nodes |
//! | `segments` | recording runs of nodes as `Graph`s, and driving what lies between them |
//! | `survey` | finding every node that a device declines, without running the model |
//! | `info`, `options`, `report`, `model` | the public interface |

mod dim;
mod element;
mod evaluate;
mod file;
mod fold;
mod info;
mod model;
mod operators;
mod options;
mod program;
mod report;
mod segments;
mod stop;
mod survey;
mod value;

pub use dim::Dim;
pub use element::ElementType;
pub use info::{ModelInfo, ValueInfo};
pub use model::Model;
pub use options::ModelOptions;
