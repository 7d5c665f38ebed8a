//! Refuses code that any user could replace.

use std::path::{Path, PathBuf};

use registry_core::{Cause, Reason};

/// Checks the file, and the directories that hold it and the link to it.
pub(crate) fn check(path: &Path) -> Result<(), Reason> {
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let Some(open) = open_to_all(&real).or_else(|| open_to_all(path)) else { return Ok(()) };
    let open = open.display().to_string();
    let message = format!("any user could replace {}, as {open} is open to all", path.display());
    let remedy =
        format!("Run `chmod o-w {open}`, and reinstall the file if you can't vouch for it.");
    Err(Reason::new(Cause::UnsafePermissions { path: open }, message).remedy(remedy))
}

#[cfg(unix)]
fn open_to_all(path: &Path) -> Option<PathBuf> {
    use std::os::unix::fs::MetadataExt;

    const OTHERS_WRITE: u32 = 0o002;
    const STICKY: u32 = 0o1000;

    if path.metadata().ok()?.mode() & OTHERS_WRITE != 0 {
        return Some(path.to_owned());
    }
    let directory = path.parent()?;
    let mode = directory.metadata().ok()?.mode();
    // In a sticky directory nobody can replace our file, but anybody can add one of their own.
    let owner = path.symlink_metadata().ok()?.uid();
    // SAFETY: `geteuid` has no preconditions.
    let ours = owner == 0 || owner == unsafe { libc::geteuid() };
    let protected = mode & STICKY != 0 && ours;
    (mode & OTHERS_WRITE != 0 && !protected).then(|| directory.to_owned())
}

/// Access control lists are not read.
#[cfg(not(unix))]
fn open_to_all(_path: &Path) -> Option<PathBuf> {
    None
}
