//! The PJRT backend of `registry-host`: any PJRT library, driven through StableHLO text.
//!
//! - `api` wraps the C interface, and owns what it hands out.
//! - `discovery` finds libraries, and turns what they say into entries and reasons.
//! - `hlo` lowers ops and graphs to modules. It is plain functions of plain data.
//! - `device` is the queue: slots, transfers, compilation and completion.

mod api;
mod device;
mod discovery;
mod factory;
mod hlo;
mod system;

pub use factory::PjrtFactory;
