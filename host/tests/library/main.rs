//! The computing interface, on the cpu backend.

mod gradients;
mod graphs;
