//! A backend that reports a large GPU and runs nothing on it.

use std::convert::Infallible;
use std::time::Duration;

use registry_core::{
    BackendEntry, BackendFactory, BackendInfo, Cause, DType, Device, DeviceError, DeviceType,
    Dispatch, Driver, Execution, HostServices, OpSpec, OpenRequest, Prepared, Reason,
};

struct Reporter;

registry_core::export_plugin!(Reporter);

impl BackendFactory for Reporter {
    type Device = Never;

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

    fn open(&self, _: &OpenRequest) -> Result<Never, Reason> {
        let cause = Cause::RequirementUnmet { requirement: "execution".to_owned() };
        Err(Reason::new(cause, "this backend only reports devices").remedy("Use another route."))
    }
}

enum Never {}

impl Device for Never {
    type Buffer = Infallible;
    type Kernel = Infallible;

    fn alloc(&self, _: DType, _: usize) -> Result<Infallible, DeviceError> {
        match *self {}
    }

    fn write(&self, _: &Infallible, _: usize, _: &[u8]) -> Result<(), DeviceError> {
        match *self {}
    }

    fn read(&self, _: &Infallible, _: usize, _: &mut [u8]) -> Result<(), DeviceError> {
        match *self {}
    }

    fn prepare(&self, _: &OpSpec) -> Result<Prepared<Infallible>, DeviceError> {
        match *self {}
    }

    fn submit(&self, _: &[Dispatch<'_, Self>]) -> Result<(), DeviceError> {
        match *self {}
    }

    fn wait(&self, _: Option<Duration>) -> Result<bool, DeviceError> {
        match *self {}
    }
}
