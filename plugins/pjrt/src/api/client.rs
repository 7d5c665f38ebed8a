//! A client and its devices.

use std::sync::Arc;

use pjrt_sys as sys;

use super::values::list;
use super::{Api, Error, Setting};

/// A running instance of a library. Devices, buffers and executables keep it alive.
pub struct Client {
    pub(super) api: &'static Api,
    pub(super) raw: *mut sys::PJRT_Client,
}

/// One device of a client, which owns it.
#[derive(Clone)]
pub struct Device {
    pub(super) client: Arc<Client>,
    pub(super) raw: *mut sys::PJRT_Device,
}

// SAFETY: PJRT's clients and devices are thread-safe.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}
// SAFETY: as above.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Client {
    pub fn create(api: &'static Api, options: &[(String, Setting)]) -> Result<Arc<Self>, Error> {
        let options: Vec<_> = options.iter().map(|(name, value)| value.named(name)).collect();
        let create_options = if options.is_empty() { std::ptr::null() } else { options.as_ptr() };
        let num_options = options.len();
        // SAFETY: the options, and what they point to, outlive the call.
        let created = unsafe {
            call!(api, PJRT_Client_Create, PJRT_Client_Create_Args { create_options, num_options })
        }?;
        Ok(Arc::new(Self { api, raw: Error::non_null("PJRT_Client_Create", created.client)? }))
    }

    /// Every device, those of other processes included.
    pub fn devices(self: &Arc<Self>) -> Result<Vec<Device>, Error> {
        let client = self.raw;
        // SAFETY: the client is live, and owns the list.
        let devices = unsafe {
            let found = call!(self.api, PJRT_Client_Devices, PJRT_Client_Devices_Args { client })?;
            list(found.devices, found.num_devices)
        };
        let own = |&raw| {
            Ok(Device { client: self.clone(), raw: Error::non_null("PJRT_Client_Devices", raw)? })
        };
        devices.iter().map(own).collect()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let client = self.raw;
        // SAFETY: everything that was made from the client held it, and so is gone.
        let destroyed =
            unsafe { call!(self.api, PJRT_Client_Destroy, PJRT_Client_Destroy_Args { client }) };
        if let Err(error) = destroyed {
            log::debug!("{error}");
        }
    }
}
