//! The shared WGSL kernels on a software Vulkan device, and their PTX through `ptxas`.

mod lavapipe;
mod primitives;
mod ptx_assembles;
mod tensor_cores_assemble;
mod tuned;
