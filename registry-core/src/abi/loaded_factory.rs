//! A backend as the host holds it.

use std::path::Path;
use std::sync::Arc;

use abi_stable::library::{LibraryError, RawLibrary, lib_header_from_raw_library};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::loaded_device::DeviceHandle;
use super::v1::{self, FactoryMetricsTable, Outcome, RawFactory, RootRef};
use super::wire::{WireError, between_forks, checked, encode, outcome, reply};
use super::{export, logging};
use crate::ext::Metrics;
use crate::sync::Mutex;
use crate::{
    BackendEntry, BackendFactory, BackendInfo, Cause, DeviceError, Driver, HostConfig, Identity,
    OpenRequest, Reason, Status,
};

/// A backend that `link_backend!` registered.
pub struct Linked {
    /// Its name and version.
    pub info: BackendInfo,
    create: fn(&str) -> Outcome<RawFactory>,
}

inventory::collect!(Linked);

impl Linked {
    /// The registration of `F`.
    pub const fn of<F: BackendFactory>() -> Self {
        Self { info: F::INFO, create: export::create::<F> }
    }

    /// Every linked backend, by kind.
    pub fn all() -> Vec<&'static Self> {
        let mut all: Vec<&Self> = inventory::iter::<Self>.into_iter().collect();
        all.sort_by_key(|linked| linked.info.kind());
        all
    }

    /// Makes its factory.
    pub fn create(&self, config: &HostConfig) -> Result<FactoryHandle, Reason> {
        outcome((self.create)(&encode::<Reason>(config)?)).map(FactoryHandle::new)
    }
}

struct Owner {
    raw: RawFactory,
    metrics: Option<&'static FactoryMetricsTable>,
}

// SAFETY: the handle points to a `BackendFactory`, which is `Send`.
unsafe impl Send for Owner {}
// SAFETY: and `Sync`.
unsafe impl Sync for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the handle came with this table, and its devices hold this `Owner`, so are gone.
        unsafe { (self.raw.table.drop)(self.raw.this) }
    }
}

/// A factory, from a plugin file or linked in. Each method is that of `BackendFactory`.
#[derive(Clone)]
pub struct FactoryHandle(Arc<Owner>);

impl FactoryHandle {
    fn new(raw: RawFactory) -> Self {
        // SAFETY: the handle came with this table.
        let offer = unsafe { (raw.table.extension)(raw.this, v1::METRICS.into()) };
        Self(Arc::new(Owner { metrics: checked(v1::METRICS, offer), raw }))
    }

    /// Checks a plugin's layout and makes its factory. The library is never unloaded.
    ///
    /// Open the file with `RTLD_NOW` first: this opens it lazily, so a missing function would end
    /// the process when it is first called.
    ///
    /// # Safety
    ///
    /// This runs the file's code.
    pub unsafe fn load(path: &Path, config: &HostConfig) -> Result<Self, Reason> {
        // Kept rather than forgotten, so that an application's leak checker has nothing to report.
        static LOADED: Mutex<Vec<RawLibrary>> = Mutex::new(Vec::new());
        let library = RawLibrary::load_at(path).map_err(|error| refusal(path, &error))?;
        // SAFETY: the library is never dropped, so its header lasts for ever.
        let header = unsafe { lib_header_from_raw_library(&library) };
        LOADED.lock().push(library);
        let root = header
            .and_then(|header| between_forks(|| header.init_root_module::<RootRef>()))
            .map_err(|error| refusal(path, &error))?;
        let config = encode::<Reason>(config)?;
        outcome(root.create()(&logging::HOST, config.as_rstr())).map(Self::new)
    }

    /// The units to probe.
    pub fn drivers(&self) -> Result<Vec<Driver>, Reason> {
        let raw = &self.0.raw;
        // SAFETY: the handle came with this table.
        reply(unsafe { (raw.table.drivers)(raw.this) })
    }

    /// The entries of one of them.
    pub fn discover(&self, driver: &Driver) -> Result<Vec<BackendEntry>, Reason> {
        let (raw, driver) = (&self.0.raw, encode::<Reason>(driver)?);
        // SAFETY: the handle came with this table.
        let answer = unsafe { (raw.table.discover)(raw.this, driver.as_rstr()) };
        Ok(reply::<Vec<_>, Reason>(answer)?.into_iter().map(entry).collect())
    }

    /// Opens a device. The caller serialises these calls.
    pub fn open(&self, request: &OpenRequest) -> Result<DeviceHandle, Reason> {
        let (raw, request) = (&self.0.raw, encode::<Reason>(request)?);
        // SAFETY: the handle came with this table.
        let device =
            outcome::<_, Reason>(unsafe { (raw.table.open)(raw.this, request.as_rstr()) })?;
        Ok(DeviceHandle::from_raw(device, Some(self.clone())))
    }

    /// Reads a device's figures, if the backend has the `metrics` extension.
    pub fn sample(
        &self,
        driver: &Driver,
        identity: &Identity,
    ) -> Option<Result<Metrics, DeviceError>> {
        self.0.metrics.map(|table| {
            let (driver, identity) =
                (encode::<DeviceError>(driver)?, encode::<DeviceError>(identity)?);
            // SAFETY: this factory offered the table.
            reply(unsafe { (table.sample)(self.0.raw.this, driver.as_rstr(), identity.as_rstr()) })
        })
    }
}

/// An entry that can't be read keeps the fields that can, is unavailable, and costs no other.
fn entry(mut fields: Map<String, Value>) -> BackendEntry {
    BackendEntry::deserialize(&fields).unwrap_or_else(|error| {
        fields.retain(|key, value| {
            BackendEntry::deserialize(&Map::from_iter([(key.clone(), value.clone())])).is_ok()
        });
        let reason = Reason::other(format!("the plugin's entry can't be read: {error}"));
        let readable = BackendEntry::deserialize(&fields).unwrap_or_default();
        BackendEntry { status: Status::Unavailable(reason), ..readable }
    })
}

/// Layout errors run to tens of kilobytes, so only their gist is kept.
fn refusal(path: &Path, error: &LibraryError) -> Reason {
    let file = path.display();
    let mismatch = |what: &str| {
        let cause =
            Cause::AbiMismatch { found: None, expected: Some(crate::ABI_VERSION.to_string()) };
        Reason::new(cause, format!("{file} {what}"))
            .remedy("Rebuild the plugin against an unmodified registry-core 1.x.")
    };
    match error {
        LibraryError::OpenError { err, .. } => {
            let cause = Cause::LoadFailed { path: file.to_string(), missing: None };
            Reason::new(cause, format!("{file} did not load: {err}"))
                .remedy("Reinstall the plugin.")
        }
        LibraryError::GetSymbolError { .. } => mismatch("exports no root module"),
        LibraryError::AbiInstability(details) => {
            log::debug!("the layout of {file} differs: {details}");
            mismatch("lays out the plugin interface differently from this host")
        }
        _ => mismatch("was built for another version of the plugin interface"),
    }
}
