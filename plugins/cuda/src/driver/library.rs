//! The loaded driver, and the calls that need no context.

use std::error::Error as _;
use std::ffi::{CStr, c_int};
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;

use super::Error;
use super::table::{Captures, Clusters, Core, Edges, Graphs, Libraries, Signatures, TensorMaps};

/// The driver's library, as the system's loader is asked for it.
pub const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// Values of `CUdevice_attribute`.
mod attribute {
    pub const MULTIPROCESSORS: i32 = 16;
    pub const INTEGRATED: i32 = 18;
    pub const COMPUTE_MODE: i32 = 20;
    pub const PCI_BUS: i32 = 33;
    pub const PCI_DEVICE: i32 = 34;
    pub const PCI_DOMAIN: i32 = 50;
    pub const CAPABILITY_MAJOR: i32 = 75;
    pub const CAPABILITY_MINOR: i32 = 76;
    pub const SHARED_BYTES_OPT_IN: i32 = 97;
}

/// Why the library can't be used.
#[derive(Clone, Debug)]
pub enum LoadError {
    /// What the system's loader said.
    Refused(String),
    /// The entry point that it lacks.
    Lacks(&'static str),
}

/// The driver's library, which is never unloaded.
pub struct Cuda {
    pub(super) core: Core,
    pub(super) captures: Option<Captures>,
    pub(super) clusters: Option<Clusters>,
    pub(super) edges: Option<Edges>,
    pub(super) graphs: Option<Graphs>,
    pub(super) libraries: Option<Libraries>,
    pub(super) signatures: Option<Signatures>,
    pub(super) tensor_maps: Option<TensorMaps>,
}

/// Who may make a context on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComputeMode {
    Shared,
    Exclusive,
    Prohibited,
}

/// What the driver says about a device.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub ordinal: u32,
    pub(super) device: c_int,
    pub name: String,
    pub uid: String,
    pub pci: Option<String>,
    /// The bytes that CUDA can allocate from, which leaves out the driver's reserve.
    pub memory: u64,
    /// The compute capability, as `major * 10 + minor`.
    pub sm: u32,
    pub multiprocessors: u32,
    /// The most shared memory that a kernel can ask for.
    pub shared_bytes: u32,
    pub integrated: bool,
    pub mode: ComputeMode,
}

impl Cuda {
    /// Loads the library. A failure is not remembered, so a later call sees a new installation.
    pub fn load() -> Result<&'static Self, LoadError> {
        static LOADED: OnceLock<Cuda> = OnceLock::new();
        if let Some(cuda) = LOADED.get() {
            return Ok(cuda);
        }
        let library = open_library().map_err(|error| {
            LoadError::Refused(error.source().map_or(error.to_string(), ToString::to_string))
        })?;
        let library = &*Box::leak(Box::new(library));
        // SAFETY: the library of this name is the CUDA driver.
        let cuda = unsafe {
            Self {
                core: Core::load(library).map_err(LoadError::Lacks)?,
                captures: Captures::load(library).ok(),
                clusters: Clusters::load(library).ok(),
                edges: Edges::load(library).ok(),
                graphs: Graphs::load(library).ok(),
                libraries: Libraries::load(library).ok(),
                signatures: Signatures::load(library).ok(),
                tensor_maps: TensorMaps::load(library).ok(),
            }
        };
        Ok(LOADED.get_or_init(|| cuda))
    }

    #[inline]
    pub(super) fn check(&self, call: &'static str, code: c_int) -> Result<(), Error> {
        if code == 0 { Ok(()) } else { Err(self.error(call, code)) }
    }

    #[cold]
    pub(super) fn error(&self, call: &'static str, code: c_int) -> Error {
        let mut text = std::ptr::null();
        // SAFETY: on success the driver points `text` at a static C string.
        let name = unsafe {
            let known = (self.core.error_name)(code, &mut text) == 0 && !text.is_null();
            known.then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        Error { call, code, name }
    }

    /// The file that loaded, with links followed.
    pub fn path(&self) -> Option<PathBuf> {
        let path = file_of(self.core.init as *const ())?;
        Some(path.canonicalize().unwrap_or(path))
    }

    /// The newest CUDA version that the driver supports, as `1000 * major + 10 * minor`.
    pub fn version(&self) -> Option<u32> {
        let mut version = 0;
        // SAFETY: it writes one integer, and works before `cuInit`.
        let code = unsafe { (self.core.driver_version)(&mut version) };
        u32::try_from(version).ok().filter(|&version| code == 0 && version > 0)
    }

    pub fn has_tensor_maps(&self) -> bool {
        self.tensor_maps.is_some()
    }

    /// Starts the driver, and counts the devices that it shows.
    pub fn start(&self) -> Result<u32, Error> {
        let mut count = 0;
        // SAFETY: the flags must be 0, and the count is one integer.
        unsafe {
            self.check("cuInit", (self.core.init)(0))?;
            self.check("cuDeviceGetCount", (self.core.device_count)(&mut count))?;
        }
        Ok(count.max(0) as u32)
    }

    /// Describes a device, without making a context on it.
    pub fn gpu(&self, ordinal: u32) -> Result<Gpu, Error> {
        let core = &self.core;
        let (mut device, mut name, mut uuid, mut memory) = (0, [0u8; 256], [0; 16], 0);
        // SAFETY: each call writes one value of the type given, or at most 255 bytes of the name.
        unsafe {
            self.check("cuDeviceGet", (core.device_get)(&mut device, ordinal as c_int))?;
            let text = name.as_mut_ptr().cast();
            self.check("cuDeviceGetName", (core.device_name)(text, 255, device))?;
            self.check("cuDeviceGetUuid", (core.device_uuid)(&mut uuid, device))?;
            self.check("cuDeviceTotalMem", (core.device_memory)(&mut memory, device))?;
        }
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            let code = unsafe { (core.device_attribute)(&mut value, attribute, device) };
            self.check("cuDeviceGetAttribute", code).map(|()| value.max(0) as u32)
        };
        let pci = [attribute::PCI_DOMAIN, attribute::PCI_BUS, attribute::PCI_DEVICE].map(get);
        Ok(Gpu {
            ordinal,
            device,
            name: text_of(&name),
            uid: format_uuid(uuid),
            pci: match pci {
                // Devices that are not on a PCI bus report zeros.
                [Ok(0), Ok(0), Ok(0)] => None,
                [Ok(domain), Ok(bus), Ok(slot)] => {
                    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.0"))
                }
                _ => None,
            },
            memory: memory as u64,
            sm: get(attribute::CAPABILITY_MAJOR)?
                .saturating_mul(10)
                .saturating_add(get(attribute::CAPABILITY_MINOR)?),
            multiprocessors: get(attribute::MULTIPROCESSORS)?.max(1),
            shared_bytes: get(attribute::SHARED_BYTES_OPT_IN)?,
            integrated: get(attribute::INTEGRATED)? != 0,
            mode: match get(attribute::COMPUTE_MODE) {
                Ok(2) => ComputeMode::Prohibited,
                Ok(1 | 3) => ComputeMode::Exclusive,
                _ => ComputeMode::Shared,
            },
        })
    }
}

/// The text before the first zero byte.
pub(super) fn text_of(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim().to_owned()
}

fn format_uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

#[cfg(not(windows))]
fn open_library() -> Result<Library, libloading::Error> {
    // SAFETY: the driver's initialisers are made to run in any process.
    unsafe { Library::new(LIBRARY) }
}

#[cfg(windows)]
fn open_library() -> Result<Library, libloading::Error> {
    use libloading::os::windows::{LOAD_LIBRARY_SEARCH_SYSTEM32, Library};
    // The default search would take a file from the working directory.
    // SAFETY: the driver's initialisers are made to run in any process.
    unsafe { Library::load_with_flags(LIBRARY, LOAD_LIBRARY_SEARCH_SYSTEM32) }.map(Into::into)
}

#[cfg(unix)]
fn file_of(symbol: *const ()) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: zeros are a valid `Dl_info`, and its name lives as long as the library.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(symbol.cast(), &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname))
    };
    name.map(|name| std::ffi::OsStr::from_bytes(name.to_bytes()).into())
}

#[cfg(not(unix))]
fn file_of(_symbol: *const ()) -> Option<PathBuf> {
    None
}
