//! The wgpu backend of registry-host as a plugin file.
