//! Finds the installed tree that this library belongs to.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

static LIBRARY: LazyLock<Option<PathBuf>> = LazyLock::new(own_file);

/// `PREFIX` for a library in `PREFIX/lib`. Anywhere else it is the library's own directory, so that
/// a stray copy never loads code from that directory's neighbours.
pub(crate) fn find() -> Option<&'static Path> {
    let directory = LIBRARY.as_deref()?.parent()?;
    if directory.ends_with("lib") { directory.parent() } else { Some(directory) }
}

/// The loader may know the file by a relative path, which holds only until the application changes
/// directory. So it is resolved as the library loads.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn resolve() {
        LazyLock::force(&LIBRARY);
    }
    resolve
};

#[cfg(unix)]
fn own_file() -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: zeros are a valid `Dl_info`, and the name that `dladdr` gives lasts while the library
    // is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(std::ptr::from_ref(&LIBRARY).cast(), &mut info) != 0;
        (found && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

/// A DLL sits beside its program, whose tree the host finds by itself.
#[cfg(not(unix))]
fn own_file() -> Option<PathBuf> {
    None
}
