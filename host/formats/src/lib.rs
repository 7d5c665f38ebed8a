//! Tensors in `.npy`, `.npz` and `.safetensors` files, and in the shards that a
//! `.safetensors.index.json` lists.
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
//!
//! let all = files::load(&path, &device)?;
//! assert_eq!((all[0].0.as_str(), all[0].1.shape()), ("bias", &[2][..]));
//! # Ok::<(), registry_host::Error>(())
//! ```

mod array;
mod element;
mod npy;
mod progress;
mod safetensors;
mod shards;
mod whole_file;
mod write;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use array::Array;
use progress::{Progress, Report};
use registry_core::DType;
pub use write::{save, save_bytes};
use zip::ZipArchive;
#[doc(hidden)]
pub use {element::Exact, whole_file::WholeFile, write::Pending};

use registry_runtime::{Device, Error, Result, Tensor};

/// The most that DEFLATE can expand its input.
const MAX_EXPANSION: u64 = 1032;

/// What is wrong with a file, without its path.
type Problem = Box<dyn std::error::Error + Send + Sync>;

fn file_error(path: &Path, problem: impl ToString) -> Error {
    Error::file(path, problem.to_string())
}

/// Copies every tensor of a file to `device`, as [`TensorFile::load_all`] does.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Vec<(String, Tensor)>> {
    TensorFile::open(path)?.load_all(device)
}

/// A tensor as its file describes it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name. That of a `.npy` file's tensor is the file's, without the extension.
    pub name: String,
    /// The type of its elements, such as `f32`. It may be one that tensors lack, such as `int16`.
    pub dtype: String,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The bytes of its elements, before any compression.
    pub bytes: u64,
}

/// An open file of named tensors. Its format is told by its contents.
pub struct TensorFile {
    path: PathBuf,
    contents: Contents,
    report: Option<Report>,
}

enum Contents {
    Npy(File),
    Npz(ZipArchive<BufReader<File>>),
    Safetensors(File, safetensors::Index),
    Shards(shards::Shards),
}

#[derive(PartialEq)]
enum Format {
    Npy,
    Npz,
    Safetensors,
    Shards,
}

impl TensorFile {
    /// Opens a file and reads its index.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let contents = Contents::open(path).map_err(|problem| file_error(path, problem))?;
        Ok(Self { path: path.to_owned(), contents, report: None })
    }

    /// Calls `report` during each load, with the bytes so far and the bytes in all.
    #[must_use]
    pub fn on_progress(self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { report: Some(Arc::new(report)), ..self }
    }

    /// Whether the file begins as one of the formats that hold tensors by name, damaged or not.
    #[doc(hidden)]
    pub fn holds_named_tensors(path: &Path) -> bool {
        Format::of(path).is_ok_and(|(format, _)| format != Format::Npy)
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
            Contents::Shards(shards) => shards.names(),
        }
    }

    /// A description of each tensor, in the file's order. It reads only headers.
    pub fn tensors(&mut self) -> Result<Vec<TensorInfo>> {
        let names = self.names();
        let describe = |name: String| {
            let listed = self.listed_name(&name);
            self.with_known(&name, |array, _, refuse| {
                let own = array.element.dtype().map(|dtype| dtype.to_string());
                let (dtype, shape) =
                    (own.unwrap_or(array.element.to_string()), array.shape.clone());
                Ok(TensorInfo { name: listed, dtype, shape, bytes: array.bytes().map_err(refuse)? })
            })
        };
        names.into_iter().map(describe).collect()
    }

    /// The `__metadata__` of a safetensors file, or the `metadata` of an index.
    pub fn metadata(&self) -> BTreeMap<String, String> {
        match &self.contents {
            Contents::Npy(_) | Contents::Npz(_) => BTreeMap::new(),
            Contents::Safetensors(_, index) => index.metadata(),
            Contents::Shards(shards) => shards.metadata.clone(),
        }
    }

    /// Copies every tensor to `device`, and gives them with the names that [`tensors`](Self::tensors) does.
    ///
    /// Integers of a type that the device lacks become `i32`, or `i64` if they are wider and it has
    /// that, and a value that doesn't fit is an error. So are floats of a type that it lacks.
    pub fn load_all(&mut self, device: &Device) -> Result<Vec<(String, Tensor)>> {
        self.load_all_to(device, None)
    }

    /// As [`load_all`](Self::load_all), converting floats to `dtype` as [`load_as`](Self::load_as) does.
    pub fn load_all_as(&mut self, device: &Device, dtype: DType) -> Result<Vec<(String, Tensor)>> {
        if !dtype.is_float() {
            return Err(Error::dtype(
                "load",
                format!("it converts floats to another float, not to {dtype}"),
            ));
        }
        device.require(dtype).and_then(|()| self.load_all_to(device, Some(dtype)))
    }

    fn load_all_to(
        &mut self,
        device: &Device,
        floats: Option<DType>,
    ) -> Result<Vec<(String, Tensor)>> {
        // Every header is checked before the first tensor is read.
        let (mut planned, mut total, path) = (Vec::new(), 0u64, self.path.clone());
        for name in self.names() {
            let dtype = self.with_known(&name, |array, _, refuse| {
                total = total.saturating_add(array.bytes().map_err(refuse)?);
                array.element.held_on(device, floats).ok_or_else(|| {
                    let (own, id, listed) = (
                        array.element,
                        device.id(),
                        if name.is_empty() { "its tensor" } else { &name },
                    );
                    let advice = if own.is_float() {
                        "load it with a dtype that the device has, such as f32"
                    } else {
                        "choose another device"
                    };
                    Error::dtype(
                        &format!("loading {}", path.display()),
                        format!("{listed} is {own}, which {id} can't hold: {advice}"),
                    )
                })
            })?;
            planned.push((name, dtype));
        }
        let mut progress = Progress::new(self.report.clone(), total);
        let load = |(name, dtype): (String, DType)| {
            let tensor = self.with_known(&name, |array, data, refuse| {
                array.upload(&mut progress.counting(data), device, Some(dtype), refuse)
            })?;
            Ok((self.listed_name(&name), tensor))
        };
        planned.into_iter().map(load).collect()
    }

    fn listed_name(&self, name: &str) -> String {
        match self.contents {
            Contents::Npy(_) => self.path.file_stem().unwrap_or_default().to_string_lossy().into(),
            _ => name.to_owned(),
        }
    }

    /// The dtype of a tensor, or `None` for a type that only [`load_as`](Self::load_as) can read,
    /// such as `int16` or an 8-bit float.
    pub fn dtype(&mut self, name: &str) -> Result<Option<DType>> {
        self.with_array(name, |array, _, _| Ok(array.element.dtype()))
    }

    /// Whether a tensor holds floats, of any width.
    pub fn is_float(&mut self, name: &str) -> Result<bool> {
        self.with_array(name, |array, _, _| Ok(array.element.is_float()))
    }

    /// Copies a tensor to `device`. The empty name stands for a file's only tensor.
    pub fn load(&mut self, name: &str, device: &Device) -> Result<Tensor> {
        self.load_to(name, device, None)
    }

    /// As [`load`](Self::load), converting each element to `dtype` on the way, so that the device
    /// needn't have the file's dtype.
    ///
    /// A float dtype rounds to nearest, and an integer dtype drops the fraction. A value beyond the
    /// dtype's range is an error that gives the value and its index.
    pub fn load_as(&mut self, name: &str, device: &Device, dtype: DType) -> Result<Tensor> {
        self.load_to(name, device, Some(dtype))
    }

    fn load_to(&mut self, name: &str, device: &Device, dtype: Option<DType>) -> Result<Tensor> {
        let report = self.report.clone();
        self.with_array(name, |array, data, refuse| {
            let mut progress = Progress::new(report, array.bytes().map_err(refuse)?);
            array.upload(&mut progress.counting(data), device, dtype, refuse)
        })
    }

    /// Calls `f` with a tensor's description, a reader that starts at its data, and a maker of
    /// errors that name it.
    fn with_array<T>(
        &mut self,
        name: &str,
        f: impl FnOnce(&Array, &mut dyn Read, &dyn Fn(Problem) -> Error) -> Result<T>,
    ) -> Result<T> {
        self.with_known(&self.resolve(name)?, f)
    }

    /// As [`with_array`](Self::with_array), for one of the file's own names.
    fn with_known<T>(
        &mut self,
        name: &str,
        f: impl FnOnce(&Array, &mut dyn Read, &dyn Fn(Problem) -> Error) -> Result<T>,
    ) -> Result<T> {
        let refuse = |problem: Problem| match name {
            "" => file_error(&self.path, problem),
            name => file_error(&self.path, format!("{name}: {problem}")),
        };
        let (array, mut data) = self.contents.find(name).map_err(refuse)?;
        f(&array, &mut data, &refuse)
    }

    fn resolve(&self, name: &str) -> Result<String> {
        let mut names = self.names();
        let name = if matches!(self.contents, Contents::Npy(_)) && name == self.listed_name("") {
            ""
        } else {
            name
        };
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

impl Format {
    /// Opens a file, and tells its format by how it begins.
    fn of(path: &Path) -> Result<(Self, File), Problem> {
        // Opening a FIFO would block until something wrote to it.
        if !std::fs::metadata(path)?.is_file() {
            return Err("not a regular file".into());
        }
        let mut file = File::open(path)?;
        let mut start = Vec::new();
        (&mut file).take(1024).read_to_end(&mut start)?;
        file.rewind()?;
        let format = match &start[..] {
            [] => return Err("the file is empty".into()),
            _ if start.starts_with(npy::MAGIC) => Self::Npy,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Npz,
            _ if shards::is_index(&start) => Self::Shards,
            [_, _, _, _, 0, _, _, _, b'{', ..] => Self::Safetensors,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                return Err("it is UTF-16 text, and an index must be saved as UTF-8".into());
            }
            _ => {
                return Err("not a .npy, .npz, .safetensors or .safetensors.index.json file".into());
            }
        };
        Ok((format, file))
    }
}

impl Contents {
    fn open(path: &Path) -> Result<Self, Problem> {
        let (format, mut file) = Format::of(path)?;
        Ok(match format {
            Format::Npy => Self::Npy(file),
            Format::Npz => {
                let archive = ZipArchive::new(BufReader::new(file));
                Self::Npz(
                    archive.map_err(|error| format!("a damaged or truncated archive: {error}"))?,
                )
            }
            Format::Safetensors => {
                let index = safetensors::Index::read(&mut file)?;
                Self::Safetensors(file, index)
            }
            Format::Shards => Self::Shards(shards::Shards::read(path, file)?),
        })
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
            Self::Shards(shards) => {
                let (file, shard) = shards.shard_of(name)?;
                shard.find(name).map_err(|problem| format!("{file}: {problem}").into())
            }
        }
    }
}
