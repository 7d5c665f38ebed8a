//! The backend's entry points.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use registry_core::ext::{FactoryExtensions, FactoryMetrics, Metrics};
use registry_core::sync::Mutex;
use registry_core::{
    BackendEntry, BackendFactory, BackendInfo, Cause, DeviceError, Driver, HostConfig,
    HostServices, Identity, OpenRequest, Reason,
};
use registry_support::system::System;

use crate::api::Client;
use crate::device::PjrtDevice;
use crate::discovery::{self, Family, Library};

/// The `pjrt` backend, with one driver for each PJRT library that it finds.
pub struct PjrtFactory {
    config: HostConfig,
}

impl BackendFactory for PjrtFactory {
    type Device = PjrtDevice;

    const INFO: BackendInfo = BackendInfo::new("pjrt", env!("CARGO_PKG_VERSION"))
        .description("Any PJRT library, through StableHLO")
        .adopts("GetPjrtApi");

    fn new(host: &HostServices) -> Result<Self, Reason> {
        Ok(Self { config: host.config.clone() })
    }

    fn drivers(&self) -> Result<Vec<Driver>, Reason> {
        discovery::drivers(&self.config)
    }

    fn discover(&self, driver: &Driver) -> Result<Vec<BackendEntry>, Reason> {
        let library = Library::of(driver)?;
        let client = shared_client(&library, &System::of(&self.config))?;
        let platform = client.platform();
        let failed = |error| discovery::start_failure(&library, platform.api_version, &error);
        let devices = client.devices().map_err(failed)?;
        let Some(first) = devices.first() else {
            return Err(discovery::no_device(&library, "it lists none"));
        };
        // XLA exits on a flag that it doesn't know, and reads them only once it compiles. That
        // must happen here, where it ends only the probe.
        if std::env::var_os("XLA_FLAGS").is_some_and(|flags| !flags.is_empty()) {
            PjrtDevice::new(first.clone(), library.family(&platform), None)
                .try_compiler()
                .map_err(|error| {
                    Reason::failed(format!("{library} can't compile: {error}"))
                        .remedy("Correct or unset XLA_FLAGS.")
                })?;
        }
        let entries = (0..).zip(&devices).map(|(index, device)| {
            discovery::entry(&library, &platform, index, &device.describe())
        });
        let mut entries: Vec<_> = entries.collect();
        if library.family(&platform) == Family::Rocm {
            discovery::rocm::identify(&mut entries, &System::of(&self.config));
        }
        Ok(entries)
    }

    fn open(&self, request: &OpenRequest) -> Result<PjrtDevice, Reason> {
        let library = Library::of(&request.driver)?;
        let client = shared_client(&library, &System::of(&self.config))?;
        let platform = client.platform();
        let failed = |error| discovery::start_failure(&library, platform.api_version, &error);
        let devices = client.devices().map_err(failed)?;
        // PJRT gives a device no UUID or address, so its position and name are all there is.
        let index = request.identity.index.unwrap_or(0);
        let device = devices.get(index as usize).filter(|device| {
            let entry = discovery::entry(&library, &platform, index, &device.describe());
            let name = &request.identity.name;
            entry.is_ready() && (name.is_none() || *name == entry.device_name)
        });
        let device = device.ok_or_else(|| {
            let message = format!("device {index} of {library} is not the one that was listed");
            Reason::new(Cause::NoDevice {}, message).remedy("List the devices again.").retryable()
        })?;
        Ok(PjrtDevice::new(device.clone(), library.family(&platform), request.memory_limit))
    }

    fn extensions(&self) -> FactoryExtensions<Self> {
        FactoryExtensions::new().metrics()
    }
}

impl FactoryMetrics for PjrtFactory {
    /// There are no figures without a client. A monitor watches a device that has none by probing
    /// it, but that would take a TPU's lock from the jobs that need it, so the bus answers instead.
    fn sample(&self, driver: &Driver, _identity: &Identity) -> Result<Metrics, DeviceError> {
        if !Library::of(driver).is_ok_and(|library| library.presumed == Family::Tpu) {
            Err(DeviceError::Unsupported("PJRT has figures only for an open device".into()))
        } else if crate::system::has_tpu(&System::of(&self.config)) {
            Ok(Metrics::default())
        } else {
            Err(DeviceError::Lost("the PCI bus shows no TPU".into()))
        }
    }
}

/// The one client of a library in this process. It ends with its last open device.
fn shared_client(library: &Library, machine: &System) -> Result<Arc<Client>, Reason> {
    static CLIENTS: Mutex<BTreeMap<PathBuf, Weak<Client>>> = Mutex::new(BTreeMap::new());
    let mut clients = CLIENTS.lock();
    if let Some(client) = clients.get(&library.path).and_then(Weak::upgrade) {
        return Ok(client);
    }
    let client = library.start(machine)?;
    clients.insert(library.path.clone(), Arc::downgrade(&client));
    Ok(client)
}
