//! The tuned kernels on lavapipe, against `f64` references.

mod argmax;
mod array;
mod attention;
mod gpu;
mod long_loops;
mod matmul;
mod rows;
