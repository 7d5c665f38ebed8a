//! The CUDA driver backend of registry-host.
