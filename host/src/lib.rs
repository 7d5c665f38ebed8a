//! Finds what can compute on a machine, says why the rest can't, and runs kernels on it.

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod device;
mod discovery;
mod error;
mod linked;
mod options;
mod plugins;
mod registry;
mod report;
mod select;
mod text;
mod worker;

pub use device::Device;
pub use error::{Error, Result};
pub use options::OpenOptions;
pub use registry::{Registry, RegistryBuilder};
pub use registry_core::{
    BackendEntry, BackendFactory, Cause, DType, DeviceError, DeviceType, Execution, Identity,
    Isolation, MemKind, Reason, Source, Status, link_backend,
};
pub use report::{PhysicalDevice, Report, Selected};
pub use select::{Query, Selection, Skipped};
pub use worker::worker_entry;
