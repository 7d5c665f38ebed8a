//! Writing a file whole or not at all.
//!
//! The contents go to a temporary file in the destination's folder, which then takes the
//! destination's place. On Linux that file has no name until it is complete, so it vanishes however
//! the process ends. Where the file system can't do that, it has a hidden name, and a program that is
//! about to die of a signal calls [`WholeFile::abandon_all`].

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use registry_core::sync::Mutex;

/// The most symbolic links that are followed in a row, as on Linux.
const MAX_LINKS: usize = 40;

/// The temporary files that have a name. It stays locked while a destination is being replaced.
static NAMED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// New contents for a file, which it gets only at [`commit`](Self::commit).
///
/// Links are followed, and a file that exists keeps its owner, mode and access control list.
pub struct WholeFile {
    destination: PathBuf,
    temporary: File,
    name: Option<PathBuf>,
    /// Whether the contents must be copied into the old file, because a new one can't stand for it:
    /// the old one has other hard links, or an owner that this process can't give a file to.
    in_place: bool,
}

impl WholeFile {
    /// Finds out whether `path` can be written, before any work is spent on its contents.
    pub fn create(path: &Path) -> io::Result<Self> {
        let destination = follow_links(path)?;
        let existing = destination.metadata().ok();
        if let Some(existing) = &existing {
            if !existing.is_file() || existing.permissions().readonly() {
                let problem = "it is read-only, or not a regular file";
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, problem));
            }
            // Renaming would replace even a file that this user may not write.
            File::options().write(true).open(&destination)?;
        }
        let mut file = match os::nameless_file(folder_of(&destination)) {
            Some(temporary) => Self { destination, temporary, name: None, in_place: false },
            None => Self::with_name(destination)?,
        };
        if let Some(existing) = existing {
            file.in_place = !file.take_after(&existing);
        }
        Ok(file)
    }

    fn with_name(destination: PathBuf) -> io::Result<Self> {
        let mut named = NAMED.lock();
        // It is made as any new file is, so that the umask applies.
        let (temporary, name) = under_new_name(&destination, |name| File::create_new(name))?;
        named.push(name.clone());
        Ok(Self { destination, temporary, name: Some(name), in_place: false })
    }

    /// Gives the temporary file the old one's permissions and owner, and says whether it could.
    fn take_after(&self, existing: &Metadata) -> bool {
        let owned = os::take_after(&self.temporary, &self.destination, existing);
        // A change of owner clears some bits of the mode, so the mode comes second.
        self.temporary.set_permissions(existing.permissions()).is_ok() && owned
    }

    /// Whether `path` leads to the file that this will replace.
    pub fn replaces(&self, path: &Path) -> bool {
        follow_links(path).is_ok_and(|other| other == self.destination)
            || os::is_same_file(path, &self.destination)
    }

    /// Waits until the disk has what was written, which is when some file systems find no room.
    pub fn sync(&self) -> io::Result<()> {
        self.temporary.sync_all()
    }

    /// Gives the destination its new contents. Call [`sync`](Self::sync) first if they must outlast
    /// a power cut.
    pub fn commit(mut self) -> io::Result<()> {
        let mut named = NAMED.lock();
        if self.in_place {
            return self.copy_over_destination();
        }
        let name = match &self.name {
            Some(name) => name,
            None => {
                let link = |name: &Path| os::give_name(&self.temporary, name);
                self.name.insert(under_new_name(&self.destination, link)?.1)
            }
        };
        fs::rename(name, &self.destination)?;
        named.retain(|other| other != name);
        self.name = None;
        Ok(())
    }

    /// The part beyond the old end is written first, so that a full disk leaves the old contents.
    fn copy_over_destination(&mut self) -> io::Result<()> {
        let mut old = File::options().write(true).open(&self.destination)?;
        let (old_len, new_len) = (old.metadata()?.len(), self.temporary.metadata()?.len());
        let mut copy = |old: &mut File, start: u64, len: u64| {
            self.temporary.seek(SeekFrom::Start(start))?;
            old.seek(SeekFrom::Start(start))?;
            io::copy(&mut (&self.temporary).take(len), old).and_then(|_| old.sync_all())
        };
        if let Err(error) = copy(&mut old, old_len, new_len.saturating_sub(old_len)) {
            return old.set_len(old_len).and(Err(error));
        }
        copy(&mut old, 0, old_len.min(new_len))?;
        old.set_len(new_len)
    }

    /// Removes every temporary file, for a process that is about to end without dropping them.
    ///
    /// A commit that has begun finishes first. Any later one blocks for ever.
    pub fn abandon_all() {
        let named = NAMED.lock();
        for name in named.iter() {
            let _ = fs::remove_file(name);
        }
        std::mem::forget(named);
    }
}

impl Write for WholeFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.temporary.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for WholeFile {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let mut named = NAMED.lock();
            let _ = fs::remove_file(name);
            named.retain(|other| other != name);
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// The absolute path that writing to `path` would reach. Nothing need be there yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else {
            let Some(name) = path.file_name() else { return path.canonicalize() };
            return Ok(folder_of(&path).canonicalize()?.join(name));
        };
        // Such a link stands for an open stream, whose file others go on writing or appending to.
        let folder = folder_of(&path).canonicalize()?;
        if folder.starts_with("/proc") && folder.ends_with("fd") {
            let problem = "it names an open file descriptor, which can't be replaced whole";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        path = folder.join(target);
    }
    Err(io::Error::new(io::ErrorKind::InvalidInput, "its symbolic links form a loop"))
}

/// Calls `make` with hidden names beside `destination` until one is free.
fn under_new_name<T>(
    destination: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, PathBuf)> {
    let made = tempfile::Builder::new().disable_cleanup(true).make_in(folder_of(destination), make);
    made.map(|made| made.into_parts()).map(|(made, name)| (made, name.to_path_buf()))
}

#[cfg(unix)]
mod os {
    use std::fs::{File, Metadata};
    use std::io;
    use std::os::unix::fs::{MetadataExt, fchown};
    use std::path::Path;

    #[cfg(target_os = "linux")]
    fn path_of(file: &File) -> String {
        format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file))
    }

    #[cfg(target_os = "linux")]
    pub fn nameless_file(folder: &Path) -> Option<File> {
        use std::os::unix::fs::OpenOptionsExt;
        let flags = rustix::fs::OFlags::TMPFILE.bits() as i32;
        let file = File::options().read(true).write(true).custom_flags(flags).open(folder).ok()?;
        // Naming it takes `/proc`, which a sandbox may lack.
        Path::new(&path_of(&file)).exists().then_some(file)
    }

    #[cfg(target_os = "linux")]
    pub fn give_name(file: &File, name: &Path) -> io::Result<()> {
        use rustix::fs::{AtFlags, CWD, linkat};
        Ok(linkat(CWD, path_of(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// Without the list, its mask would become the permissions of the file's group.
    #[cfg(target_os = "linux")]
    fn copy_access_list(new: &File, old: &Path) -> bool {
        use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
        const NAME: &str = "system.posix_acl_access";
        let mut list = vec![0; 1 << 16];
        let Ok(len) = getxattr(old, NAME, &mut list[..]) else {
            // The folder may have given the new file a list that the old one lacks.
            let _ = fremovexattr(new, NAME);
            return true;
        };
        fsetxattr(new, NAME, &list[..len], XattrFlags::empty()).is_ok()
    }

    #[cfg(not(target_os = "linux"))]
    pub fn nameless_file(_folder: &Path) -> Option<File> {
        None
    }

    #[cfg(not(target_os = "linux"))]
    pub fn give_name(_file: &File, _name: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn take_after(new: &File, _old: &Path, existing: &Metadata) -> bool {
        #[cfg(target_os = "linux")]
        if !copy_access_list(new, _old) {
            return false;
        }
        let owner = |file: &Metadata| (file.uid(), file.gid());
        existing.nlink() == 1
            && (new.metadata().is_ok_and(|new| owner(&new) == owner(existing))
                || fchown(new, Some(existing.uid()), Some(existing.gid())).is_ok())
    }

    pub fn is_same_file(a: &Path, b: &Path) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        identity(a).is_some_and(|a| Some(a) == identity(b))
    }
}

#[cfg(not(unix))]
mod os {
    use std::fs::{File, Metadata};
    use std::io;
    use std::path::Path;

    pub fn nameless_file(_folder: &Path) -> Option<File> {
        None
    }

    pub fn give_name(_file: &File, _name: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn take_after(_new: &File, _old: &Path, _existing: &Metadata) -> bool {
        true
    }

    pub fn is_same_file(a: &Path, b: &Path) -> bool {
        a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_temporary_file_is_committed_or_removed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        for (text, commit) in [("first", true), ("second", false)] {
            let mut file = WholeFile::with_name(path.clone()).unwrap();
            file.write_all(text.as_bytes()).unwrap();
            assert_eq!(*NAMED.lock(), [file.name.clone().unwrap()]);
            if commit {
                file.commit().unwrap()
            } else {
                drop(file)
            }
            assert_eq!(fs::read_to_string(&path).unwrap(), "first");
            assert_eq!((fs::read_dir(folder.path()).unwrap().count(), NAMED.lock().len()), (1, 0));
        }
    }
}
