//! The shared WGSL kernels, run on a software Vulkan device and compared with plain Rust.

mod functions;
mod gpu;
#[path = "../lavapipe/mod.rs"]
mod lavapipe;
mod layouts;
mod maths;
mod random;
