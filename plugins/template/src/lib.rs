//! A complete backend for `registry-host`, which computes on the host one element at a time.
//!
//! It runs the four primitives, which gives it every op of the host's library, and adds one op of
//! its own. Replace its parts with calls to your driver, and run `registry-host check` after each.

mod buffer;
mod cumsum;
mod device;
mod expression;
mod primitives;

use registry_core::{
    BackendEntry, BackendFactory, BackendInfo, DType, DeviceType, Driver, HostServices, MemKind,
    OpenRequest, Reason, Source,
};

use crate::device::Interpreter;

/// The backend's name, which begins its entries' ids and its own ops' names.
const KIND: &str = "template";

struct Backend;

registry_core::export_plugin!(Backend);

impl BackendFactory for Backend {
    type Device = Interpreter;

    const INFO: BackendInfo = BackendInfo::new(KIND, env!("CARGO_PKG_VERSION"))
        .description("Interprets the primitives on the host's processor");

    fn new(_host: &HostServices) -> Result<Self, Reason> {
        Ok(Self)
    }

    /// Load your driver here. If it is missing or broken, return a `Reason` with a remedy.
    fn discover(&self, _driver: &Driver) -> Result<Vec<BackendEntry>, Reason> {
        let mut entry = BackendEntry::ready(0, "Scalar interpreter", DeviceType::Other);
        entry.dtypes = DType::STORED.to_vec();
        entry.own_ops = vec![cumsum::name()];
        entry.mem_kind = Some(MemKind::Unified);
        entry.source = Some(Source::new("built-in", KIND));
        Ok(vec![entry])
    }

    /// `discover` ran in another process, so find the device again by `request.identity`.
    fn open(&self, _request: &OpenRequest) -> Result<Interpreter, Reason> {
        Ok(Interpreter::default())
    }
}
