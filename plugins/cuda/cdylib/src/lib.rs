//! The cuda backend of registry-host as a plugin file.

registry_core::export_plugin!(registry_backend_cuda::CudaFactory);
