//! The wgpu plugin's device, through the plugin interface, on a stand-in driver over lavapipe.
#![cfg(target_os = "linux")]

mod failures;
mod queue;
mod rig;
mod transfers;
mod users_kernels;
