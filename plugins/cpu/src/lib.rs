//! The CPU backend of registry-host.
