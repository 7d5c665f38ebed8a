//! The shared WGSL kernels on a software Vulkan device, and their PTX through `ptxas`.

mod check_reaches_tilings;
mod lavapipe;
mod primitives;
mod ptx_assembles;
mod tuned;
