//! The backends that the host knows by name, and those that cargo features link in.

/// The backend that computes on the host's processors. It is always linked in and has no driver.
pub(crate) const CPU: &str = "cpu";

/// The backends that every report mentions, in the order that it lists them.
pub(crate) const WELL_KNOWN: [&str; 4] = [CPU, "cuda", "wgpu", "pjrt"];

registry_core::link_backend!(registry_backend_cpu::CpuFactory);
#[cfg(feature = "wgpu")]
registry_core::link_backend!(registry_backend_wgpu::WgpuFactory);
#[cfg(feature = "cuda")]
registry_core::link_backend!(registry_backend_cuda::CudaFactory);
#[cfg(feature = "pjrt")]
registry_core::link_backend!(registry_backend_pjrt::PjrtFactory);
