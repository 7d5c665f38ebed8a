//! The PJRT plugin's device, driven through the plugin interface as the host drives it.

mod buffers;
mod custom;
mod expressions;
mod failures;
mod graphs;
mod indexing;
mod rewrites;
mod rig;
mod whole_ops;
