//! Plugins that are already built keep working, and so do those of later releases.
//!
//! The fixtures are in `tests/frozen`. When one of these tests fails, the fault is in the change.

mod plugins;
mod wire;
