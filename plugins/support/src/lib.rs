//! What the backends of `registry-host` share.
//!
//! This crate is a part of those backends, and has no interface of its own to keep.

mod buffer_pool;
mod compile_cache;
pub mod cuda_mask;
mod shared_scratch;
pub mod staging;
pub mod system;

pub use buffer_pool::{BufferPool, PoolConfig, PoolUsage};
pub use compile_cache::CompileCache;
pub use shared_scratch::{ScratchShare, SharedScratch};
