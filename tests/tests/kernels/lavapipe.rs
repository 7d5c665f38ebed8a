//! Opens lavapipe through the wgpu backend itself.
//!
//! It is not in the tests' library, which must link no backend into the tests that load plugins.

use std::sync::Mutex;

use registry_backend_wgpu::{WgpuDevice, WgpuFactory};
use registry_core::{BackendFactory, DeviceType, HostServices, OpenRequest};

/// A device whose limits `settings` lower.
pub fn open(settings: &[(&str, &str)]) -> WgpuDevice {
    static OPENING: Mutex<()> = Mutex::new(());
    let _turn = OPENING.lock();
    let factory = WgpuFactory::new(&HostServices::default()).unwrap();
    let mut request = OpenRequest::default();
    request.driver = factory.drivers().unwrap().remove(0);
    let entries = factory.discover(&request.driver).unwrap();
    let software = entries.iter().find(|entry| entry.device_type == Some(DeviceType::Software));
    request.identity = software.expect("lavapipe is missing: scripts/test installs it").identity();
    request.driver.settings.extend(settings.iter().map(|&(key, value)| (key.into(), value.into())));
    factory.open(&request).unwrap()
}
