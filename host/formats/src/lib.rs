//! Tensors in `.npy`, `.npz` and `.safetensors` files.
//!
//! Data streams between the file and the device in pieces, so a tensor is never whole in host
//! memory. A header is checked against the file's size before anything is allocated for it.
//!
//! ```
//! use registry_host::files::{self, TensorFile};
//! # let device = registry_host::Registry::new().open("cpu")?;
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("weights.safetensors");
//!
//! files::save(&path, &[("bias", &device.upload(&[1.0f32, 2.0], [2])?)])?;
//! let bias = TensorFile::open(&path)?.load("bias", &device)?;
//! assert_eq!(bias.to_vec::<f32>()?, [1.0, 2.0]);
//! # Ok::<(), registry_host::Error>(())
//! ```

mod array;
mod npy;
mod safetensors;
mod write;

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use array::Array;
use registry_core::DType;
pub use write::save;
#[doc(hidden)]
pub use write::{Pending, temporary_for};
use zip::ZipArchive;

use registry_runtime::{Device, Error, Result, Tensor};

/// The most that DEFLATE can expand its input.
const MAX_EXPANSION: u64 = 1032;

/// What is wrong with a file, without its path.
type Problem = Box<dyn std::error::Error + Send + Sync>;

fn file_error(path: &Path, problem: impl ToString) -> Error {
    Error::file(path, problem.to_string())
}

/// An open file of named tensors. Its format is told by its contents.
pub struct TensorFile {
    path: PathBuf,
    contents: Contents,
}

enum Contents {
    Npy(File),
    Npz(ZipArchive<BufReader<File>>),
    Safetensors(File, safetensors::Index),
}

impl TensorFile {
    /// Opens a file and reads its index.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let contents = Contents::open(path).map_err(|problem| file_error(path, problem))?;
        Ok(Self { path: path.to_owned(), contents })
    }

    /// The names of its tensors. The one tensor of a `.npy` file has the empty name.
    pub fn names(&self) -> Vec<String> {
        match &self.contents {
            Contents::Npy(_) => vec![String::new()],
            Contents::Npz(archive) => {
                let names = archive.file_names().flatten();
                names.filter_map(|name| name.strip_suffix(".npy").map(str::to_owned)).collect()
            }
            Contents::Safetensors(_, index) => index.names(),
        }
    }

    /// The dtype of a tensor, or `None` for an integer type that only [`load_as`](Self::load_as)
    /// can read, such as `int16`.
    pub fn dtype(&mut self, name: &str) -> Result<Option<DType>> {
        self.with_array(name, |array, _| Ok(array.element.dtype()))
    }

    /// Copies a tensor to `device`. The empty name stands for a file's only tensor.
    pub fn load(&mut self, name: &str, device: &Device) -> Result<Tensor> {
        self.load_to(name, device, None)
    }

    /// As [`load`](Self::load), converting each element to `dtype` on the way, so that the device
    /// needn't have the file's dtype. Values that an integer type can't hold saturate.
    pub fn load_as(&mut self, name: &str, device: &Device, dtype: DType) -> Result<Tensor> {
        self.load_to(name, device, Some(dtype))
    }

    fn load_to(&mut self, name: &str, device: &Device, dtype: Option<DType>) -> Result<Tensor> {
        let path = self.path.clone();
        self.with_array(name, |array, data| array.upload(data, device, dtype, &path))
    }

    /// Calls `f` with a tensor's description and a reader of exactly its data.
    fn with_array<T>(
        &mut self,
        name: &str,
        f: impl FnOnce(&Array, &mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let name = self.resolve(name)?;
        let (array, mut data) =
            self.contents.find(&name).map_err(|problem| match name.as_str() {
                "" => file_error(&self.path, problem),
                name => file_error(&self.path, format!("{name}: {problem}")),
            })?;
        f(&array, &mut data)
    }

    fn resolve(&self, name: &str) -> Result<String> {
        let mut names = self.names();
        if let Some(found) =
            names.iter().position(|known| known == name || (name.is_empty() && names.len() == 1))
        {
            return Ok(names.swap_remove(found));
        }
        let more = names.len().checked_sub(12).filter(|&more| more > 0);
        names.truncate(12);
        let has = match (&self.contents, more) {
            (Contents::Npy(_), _) => "one tensor, with no name".to_owned(),
            _ if names.is_empty() => "no tensors".to_owned(),
            (_, Some(more)) => format!("{} and {more} more", names.join(", ")),
            (_, None) => names.join(", "),
        };
        let asked = if name.is_empty() {
            "name a tensor".to_owned()
        } else {
            format!("there is no tensor `{name}`")
        };
        Err(file_error(&self.path, format!("{asked}; it has {has}")))
    }
}

impl Contents {
    fn open(path: &Path) -> Result<Self, Problem> {
        // Opening a FIFO would block until something wrote to it.
        if !std::fs::metadata(path)?.is_file() {
            return Err("not a regular file".into());
        }
        let mut file = File::open(path)?;
        let mut start = Vec::new();
        (&mut file).take(9).read_to_end(&mut start)?;
        file.rewind()?;
        if start.starts_with(npy::MAGIC) {
            Ok(Self::Npy(file))
        } else if start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06") {
            let archive = ZipArchive::new(BufReader::new(file));
            Ok(Self::Npz(
                archive.map_err(|error| format!("a damaged or truncated archive: {error}"))?,
            ))
        } else if start.get(8) == Some(&b'{') {
            let index = safetensors::Index::read(&mut file)?;
            Ok(Self::Safetensors(file, index))
        } else {
            Err(if start.is_empty() {
                "the file is empty"
            } else {
                "not a .npy, .npz or .safetensors file"
            }
            .into())
        }
    }

    fn find(&mut self, name: &str) -> Result<(Array, Box<dyn Read + '_>), Problem> {
        match self {
            Self::Npy(file) => {
                file.rewind()?;
                let size = file.metadata()?.len();
                let array = npy::read_header(file, size)?;
                let data = file.take(array.bytes()?);
                Ok((array, Box::new(data)))
            }
            Self::Npz(archive) => {
                let archive_size = archive.central_directory_start();
                let mut member = archive.by_name(&format!("{name}.npy"))?;
                let size = member.size();
                if size > member.compressed_size().min(archive_size).saturating_mul(MAX_EXPANSION) {
                    return Err(format!(
                        "the archive is too small for the {size} bytes that it claims"
                    )
                    .into());
                }
                Ok((npy::read_header(&mut member, size)?, Box::new(member)))
            }
            Self::Safetensors(file, index) => {
                let (array, offset) = index.find(name)?;
                file.seek(SeekFrom::Start(offset))?;
                let data = file.take(array.bytes()?);
                Ok((array, Box::new(data)))
            }
        }
    }
}
