//! All that it takes to reach an entry's device again, in this process or another.

use registry_core::ext::Metrics;
use registry_core::loader::DeviceHandle;
use registry_core::{DeviceError, Driver, HostConfig, Identity, OpenRequest, Reason};
use serde::{Deserialize, Serialize};

use crate::plugins::Origin;
use crate::plugins::load::with_factory;
use crate::wire::json;
use registry_runtime::OpenOptions;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Route {
    pub(crate) origin: Origin,
    #[serde(with = "json")]
    pub(crate) config: HostConfig,
    #[serde(with = "json")]
    pub(crate) driver: Driver,
    /// As the driver gave it, before other entries lent to it or the host renumbered it.
    #[serde(with = "json")]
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

    /// Reads the device's figures in this process, if its backend has any.
    pub(crate) fn sample_here(&self) -> Result<Option<Metrics>, Reason> {
        let factory = with_factory(&self.origin, &self.config, |factory| Ok(factory.clone()))?;
        match factory.sample(&self.driver, &self.identity) {
            None | Some(Err(DeviceError::Unsupported(_))) => Ok(None),
            Some(sample) => {
                sample.map(Some).map_err(|error| Reason::failed(error.to_string()).retryable())
            }
        }
    }

    /// Opens the device in this process.
    pub(crate) fn open_here(&self, options: &OpenOptions) -> Result<DeviceHandle, Reason> {
        let request = self.request(options);
        let device = with_factory(&self.origin, &self.config, |factory| factory.open(&request))?;
        Ok(if self.origin.is_driverless() { device.surviving_forks() } else { device })
    }
}

/// What messages call a driver.
pub(crate) fn describe(driver: &Driver) -> String {
    let file = driver.path.as_ref().map(|path| format!(" ({})", path.display()));
    crate::text::one_line(&format!("the driver {}{}", driver.name, file.unwrap_or_default()))
}
