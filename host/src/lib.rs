//! Finds what can compute on a machine, says why the rest can't, and runs kernels on it.

mod device;
mod error;
mod options;

pub use device::Device;
pub use error::{Error, Result};
pub use options::OpenOptions;
pub use registry_core::{
    BackendEntry, BackendFactory, Cause, DType, DeviceError, DeviceType, Execution, Identity,
    Isolation, MemKind, Reason, Source, Status, link_backend,
};
