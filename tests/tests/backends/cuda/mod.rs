//! The calls that the real CUDA plugin makes on a stand-in driver. No kernel runs here:
//! `registry-host check` proves results, on real hardware.
#![cfg(target_os = "linux")]

mod capture;
mod graphs;
mod kernels;
mod memory;
mod opening;
mod queue;
mod rig;
