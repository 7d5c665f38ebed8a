//! The CUDA backend of registry-host. It needs the driver's library alone: no runtime or toolkit.
//!
//! - `driver` goes from raw calls to checked calls to owning types, and holds the FFI.
//! - `discovery` gathers what CUDA, NVML and the system say, then decides in plain functions. It
//!   makes no context.
//! - `device` is one stream of a card's primary context.

mod device;
mod discovery;
mod driver;
mod factory;
mod nvml;

pub use device::{Buffer, CudaDevice, Kernel, PinnedBuffer};
pub use factory::CudaFactory;
