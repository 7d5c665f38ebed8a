//! An open device.

use std::sync::Arc;

use registry_core::BackendEntry;
use registry_core::loader::DeviceHandle;

use crate::OpenOptions;

/// An open device. Clones share it.
#[derive(Clone)]
pub struct Device(Arc<(BackendEntry, DeviceHandle)>);

impl Device {
    pub(crate) fn new(entry: BackendEntry, handle: DeviceHandle, _options: &OpenOptions) -> Self {
        Self(Arc::new((entry, handle)))
    }

    pub(crate) fn handle(&self) -> &DeviceHandle {
        &self.0.1
    }

    /// The route that this device was opened through.
    pub fn entry(&self) -> &BackendEntry {
        &self.0.0
    }
}
