//! What the planner gives, checked without a device.

mod custom;
mod kernels;
mod sources;
