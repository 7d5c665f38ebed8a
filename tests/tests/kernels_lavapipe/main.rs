//! The tuned kernels on lavapipe, against `f64` references.

mod argmax;
mod array;
mod attention;
mod gpu;
#[path = "../lavapipe/mod.rs"]
mod lavapipe;
mod matmul;
mod rows;
