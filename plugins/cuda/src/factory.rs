//! The backend's entry point.

use registry_core::ext::{FactoryExtensions, FactoryMetrics, Metrics};
use registry_core::{
    BackendEntry, BackendFactory, BackendInfo, DeviceError, Driver, HostServices, Identity,
    OpenRequest, Reason,
};
use registry_support::system::System;

use crate::{CudaDevice, discovery, nvml};

/// Finds and opens NVIDIA GPUs through the CUDA driver.
#[derive(Debug)]
pub struct CudaFactory {
    system: System,
}

impl BackendFactory for CudaFactory {
    type Device = CudaDevice;

    const INFO: BackendInfo = BackendInfo::new("cuda", env!("CARGO_PKG_VERSION"))
        .description("NVIDIA GPUs, through the CUDA driver");

    fn new(host: &HostServices) -> Result<Self, Reason> {
        Ok(Self { system: System::of(&host.config) })
    }

    fn discover(&self, _driver: &Driver) -> Result<Vec<BackendEntry>, Reason> {
        Ok(discovery::discover(&self.system))
    }

    fn open(&self, request: &OpenRequest) -> Result<CudaDevice, Reason> {
        let (cuda, gpu) = discovery::find(&request.identity, &self.system)?;
        CudaDevice::open(cuda, &gpu, request.memory_limit)
    }

    fn extensions(&self) -> FactoryExtensions<Self> {
        FactoryExtensions::new().metrics()
    }
}

impl FactoryMetrics for CudaFactory {
    fn sample(&self, _driver: &Driver, identity: &Identity) -> Result<Metrics, DeviceError> {
        nvml::sample(identity)
    }
}
