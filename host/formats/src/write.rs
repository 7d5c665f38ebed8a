//! Writing tensors, whole or not at all.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{file_error, npy, safetensors};
use registry_runtime::{Result, Tensor};

/// Writes named tensors to a `.safetensors` file, or one tensor, whose name is unused, to a `.npy`
/// file. If that fails, a file that was already there is left as it was.
pub fn save(path: impl AsRef<Path>, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let mut file = Pending::create(path.as_ref())?;
    file.write(tensors)?;
    file.commit()
}

/// A file that is written beside its destination, and takes its place only when it is whole.
pub struct Pending {
    path: PathBuf,
    /// Where `path` leads, if it is a link.
    destination: PathBuf,
    is_npy: bool,
    file: NamedTempFile,
}

#[doc(hidden)]
impl Pending {
    /// Finds out whether `path` can be written, before any work is spent on it.
    pub fn create(path: &Path) -> Result<Self> {
        let is = |wanted| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
        };
        if !is("npy") && !is("safetensors") {
            return Err(file_error(path, "an output's name must end in .npy or .safetensors"));
        }
        let destination = path.canonicalize().or_else(|_| std::path::absolute(path));
        let destination = destination.map_err(|error| file_error(path, error))?;
        let file = temporary_for(&destination)
            .map_err(|error| file_error(path, format!("can't be written: {error}")))?;
        Ok(Self { path: path.to_owned(), destination, is_npy: is("npy"), file })
    }

    pub fn replaces(&self, other: &Self) -> bool {
        self.destination == other.destination
    }

    pub fn write(&mut self, tensors: &[(&str, &Tensor)]) -> Result<()> {
        // The widest first, so that every tensor's data is aligned.
        let mut tensors = tensors.to_vec();
        tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
        let header = match tensors[..] {
            _ if cfg!(target_endian = "big") => {
                Err("files are written only on little-endian machines".into())
            }
            _ if !self.is_npy => safetensors::header(&tensors),
            [(_, only)] => npy::header(only.dtype(), only.shape()),
            _ => Err(format!(
                "a .npy file holds one tensor, not {}: use .safetensors",
                tensors.len()
            )
            .into()),
        };
        let header = header.map_err(|problem| file_error(&self.path, problem))?;
        let mut append = |bytes: &[u8]| {
            self.file.as_file_mut().write_all(bytes).map_err(|error| file_error(&self.path, error))
        };
        append(&header)?;
        tensors.iter().try_for_each(|(_, tensor)| tensor.read_chunks(|_, chunk| append(chunk)))
    }

    pub fn commit(self) -> Result<()> {
        let synced = self.file.as_file().sync_all();
        let moved = synced
            .and_then(|()| self.file.persist(&self.destination).map_err(|failed| failed.error));
        moved.map(drop).map_err(|error| file_error(&self.path, error))
    }
}

/// A new file beside `destination`, with its permissions if it exists.
pub fn temporary_for(destination: &Path) -> io::Result<NamedTempFile> {
    let existing = destination.metadata().ok();
    if existing
        .as_ref()
        .is_some_and(|existing| !existing.is_file() || existing.permissions().readonly())
    {
        return Err(io::Error::other("it is read-only, or not a regular file"));
    }
    let folder = destination.parent().filter(|folder| !folder.as_os_str().is_empty());
    // Made as any new file is, so that the umask applies.
    let file = tempfile::Builder::new()
        .make_in(folder.unwrap_or(Path::new(".")), |path| std::fs::File::create_new(path))?;
    if let Some(existing) = existing {
        file.as_file().set_permissions(existing.permissions())?;
    }
    Ok(file)
}
