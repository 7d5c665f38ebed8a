//! The computing interface, on the cpu backend.

mod captured;
mod gradients;
mod graph_memory;
mod graphs;
mod operands;
