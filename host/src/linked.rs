//! The backends that are linked in: the CPU backend, and those that cargo features ask for.

registry_core::link_backend!(registry_backend_cpu::CpuFactory);
#[cfg(feature = "wgpu")]
registry_core::link_backend!(registry_backend_wgpu::WgpuFactory);
#[cfg(feature = "cuda")]
registry_core::link_backend!(registry_backend_cuda::CudaFactory);
#[cfg(feature = "pjrt")]
registry_core::link_backend!(registry_backend_pjrt::PjrtFactory);
