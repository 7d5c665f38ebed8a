//! Writing tensors, whole or not at all.

use std::cmp::Reverse;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::{WholeFile, file_error, npy, safetensors};
use registry_runtime::{Error, Result, Tensor};

/// Writes named tensors to a `.safetensors` file, or one tensor, whose name is unused, to a `.npy`
/// file. If that fails, a file that was already there is left as it was.
///
/// Links are followed, and a file that was there keeps its owner and permissions.
pub fn save(path: impl AsRef<Path>, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let mut file = Pending::create(path.as_ref())?;
    file.write(tensors)?;
    file.commit()
}

/// Gives a file any other contents in the way that [`save`] does: whole or not at all.
pub fn save_bytes(path: impl AsRef<Path>, contents: &[u8]) -> Result<()> {
    let path = path.as_ref();
    let write = || {
        let mut file = WholeFile::create(path)?;
        file.write_all(contents).and_then(|()| file.sync())?;
        file.commit()
    };
    write().map_err(|error| Error::unwritten(path, &error))
}

/// A tensor file that takes its destination's place only when it is whole.
pub struct Pending {
    path: PathBuf,
    is_npy: bool,
    file: WholeFile,
}

impl Pending {
    /// Finds out whether `path` can be written, before any work is spent on it.
    pub fn create(path: &Path) -> Result<Self> {
        let is = |wanted| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
        };
        if !is("npy") && !is("safetensors") {
            return Err(file_error(path, "an output's name must end in .npy or .safetensors"));
        }
        let file = WholeFile::create(path).map_err(|error| Error::unwritten(path, &error))?;
        Ok(Self { path: path.to_owned(), is_npy: is("npy"), file })
    }

    /// Whether `path` leads to the file that this will replace.
    pub fn replaces(&self, path: &Path) -> bool {
        self.file.replaces(path)
    }

    /// Puts the tensors on the disk. Call it once.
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
        let unwritten = |error| Error::unwritten(&self.path, &error);
        let mut append = |bytes: &[u8]| self.file.write_all(bytes).map_err(unwritten);
        append(&header)?;
        tensors.iter().try_for_each(|(_, tensor)| tensor.read_chunks(|_, chunk| append(chunk)))?;
        self.file.sync().map_err(unwritten)
    }

    /// Gives the destination what was written.
    pub fn commit(self) -> Result<()> {
        self.file.commit().map_err(|error| Error::unwritten(&self.path, &error))
    }
}
