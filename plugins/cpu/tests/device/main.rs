//! The device against naive references, over seeded random layouts.

mod expressions;
mod harness;
mod indexing;
mod memory;
mod native;
mod reductions;
mod threads;
mod transcendentals;
