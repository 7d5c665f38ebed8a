//! A backend that reports a large GPU and runs nothing on it.

use std::convert::Infallible;

use registry_core::{
    BackendEntry, BackendFactory, BackendInfo, Cause, DeviceType, Driver, Execution, HostServices,
    OpenRequest, Reason,
};

struct Reporter;

registry_core::export_plugin!(Reporter);

impl BackendFactory for Reporter {
    type Device = Infallible;

    const INFO: BackendInfo = BackendInfo::new("reporter", "1.0.0");

    fn new(_: &HostServices) -> Result<Self, Reason> {
        Ok(Self)
    }

    fn discover(&self, _: &Driver) -> Result<Vec<BackendEntry>, Reason> {
        let mut entry = BackendEntry::ready(0, "Reported GPU", DeviceType::DiscreteGpu);
        entry.execution = Some(Execution::None);
        (entry.mem_total, entry.mem_free) = (Some(80 << 30), Some(79 << 30));
        Ok(vec![entry])
    }

    fn open(&self, _: &OpenRequest) -> Result<Infallible, Reason> {
        let cause = Cause::RequirementUnmet { requirement: "execution".to_owned() };
        Err(Reason::new(cause, "this backend only reports devices").remedy("Use another route."))
    }
}
