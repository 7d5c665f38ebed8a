//! The wgpu backend of registry-host.
