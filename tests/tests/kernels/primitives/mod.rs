//! The shared WGSL kernels, run on a software Vulkan device and compared with plain Rust.

mod functions;
mod gpu;
mod layouts;
mod maths;
mod random;
