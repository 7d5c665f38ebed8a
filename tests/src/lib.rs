//! What the end-to-end tests share: the built binary and plugins, and a machine of their own.

mod artifacts;
mod machine;
mod nvidia;
mod outside;
mod pjrt;
pub mod processes;
mod vulkan;

pub use artifacts::{
    binary, c_api, c_library, dependency, example, example_of, host_example, plugin, repository,
    without_package_variables,
};
pub use machine::{Machine, Run, entry};
pub use nvidia::NvidiaDriver;
pub use outside::build_outside;
pub use pjrt::PjrtStandIn;
pub use vulkan::lavapipe_manifest;
