//! The shared WGSL kernels on a software Vulkan device, and their PTX through `ptxas`.

// These two are private to the CUDA backend, and build without it.
#[allow(dead_code, unused_imports)]
#[path = "../../../plugins/cuda/src/tensor_core/generator/mod.rs"]
mod generator;
#[allow(dead_code)]
#[path = "../../../plugins/cuda/src/tensor_core/product.rs"]
mod product;

mod check_reaches_tilings;
mod lavapipe;
mod primitives;
mod ptx_assembles;
mod tensor_cores_assemble;
mod tuned;
