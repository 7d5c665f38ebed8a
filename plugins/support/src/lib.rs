//! What the backends of `registry-host` share.
//!
//! This crate is a part of those backends, and has no interface of its own to keep.

pub mod system;
