//! All that it takes to reach an entry's device again, in this process or another.

use registry_core::loader::DeviceHandle;
use registry_core::{Driver, HostConfig, Identity, OpenRequest, Reason};
use serde::{Deserialize, Serialize};

use crate::OpenOptions;
use crate::plugins::Origin;
use crate::plugins::load::with_factory;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Route {
    pub(crate) origin: Origin,
    pub(crate) config: HostConfig,
    pub(crate) driver: Driver,
    /// As the driver gave it, before other entries lent to it or the host renumbered it.
    pub(crate) identity: Identity,
    /// The driver needs variables of its own, or has crashed.
    pub(crate) isolated_only: bool,
}

impl Route {
    /// What the backend is asked for.
    pub(crate) fn request(&self, options: &OpenOptions) -> OpenRequest {
        let mut request = OpenRequest::default();
        request.driver = self.driver.clone();
        request.identity = self.identity.clone();
        request.memory_limit = options.memory_limit;
        request.threads = options.threads;
        request
    }

    /// Opens the device in this process.
    pub(crate) fn open_here(&self, options: &OpenOptions) -> Result<DeviceHandle, Reason> {
        with_factory(&self.origin, &self.config, |factory| factory.open(&self.request(options)))
    }
}
