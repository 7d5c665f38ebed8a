//! An array as a file stores it, and its way onto a device.

use std::io::{self, Read};
use std::path::Path;

use registry_core::DType;
use registry_core::expr::cast;

use super::{Problem, file_error};
use registry_runtime::{Device, Result, Tensor};
use registry_runtime::{MAX_AXES, element_count};

pub(super) struct Array {
    pub element: Stored,
    pub shape: Vec<usize>,
    pub big_endian: bool,
    pub column_major: bool,
}

/// The type of a file's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stored {
    Float(DType),
    Bool,
    Int { signed: bool, bytes: usize },
}

impl Stored {
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            _ if dtype.is_float() => Self::Float(dtype),
            _ => {
                Self::Int { signed: matches!(dtype, DType::I32 | DType::I64), bytes: dtype.size() }
            }
        }
    }

    pub fn dtype(self) -> Option<DType> {
        DType::ALL.iter().copied().find(|&dtype| Self::of(dtype) == self)
    }

    pub fn size(self) -> usize {
        match self {
            Self::Float(dtype) => dtype.size(),
            Self::Bool => 1,
            Self::Int { bytes, .. } => bytes,
        }
    }

    /// The bits of an element as `to`.
    fn convert(self, bits: u64, to: DType) -> u64 {
        let value = match self {
            Self::Float(from) => return cast(from, to, bits),
            Self::Bool => i128::from(bits != 0),
            Self::Int { signed: false, .. } => bits.into(),
            Self::Int { signed: true, bytes } => {
                ((bits << (64 - 8 * bytes)) as i64 >> (64 - 8 * bytes)).into()
            }
        };
        match to {
            DType::I64 => value.min(i64::MAX.into()) as u64,
            // Every value of the other types is exact in f64, or is rounded further anyway.
            _ => cast(DType::F64, to, (value as f64).to_bits()),
        }
    }
}

impl Array {
    pub fn bytes(&self) -> Result<u64, Problem> {
        if self.shape.len() > MAX_AXES {
            return Err(format!(
                "it has {} axes, and a tensor at most {MAX_AXES}",
                self.shape.len()
            )
            .into());
        }
        let count = element_count(&self.shape)
            .ok_or_else(|| format!("the shape {:?} is too large", self.shape))?;
        Ok((count * self.element.size()) as u64)
    }

    pub fn upload(
        &self,
        data: &mut dyn Read,
        device: &Device,
        to: Option<DType>,
        path: &Path,
    ) -> Result<Tensor> {
        let Some(to) = to.or(self.element.dtype()) else {
            let sign =
                if matches!(self.element, Stored::Int { signed: true, .. }) { "" } else { "u" };
            let name = format!("{sign}int{}", 8 * self.element.size());
            return Err(file_error(
                path,
                format!("{name} is not a dtype here: convert it with `--cast` or `load_as`"),
            ));
        };
        let mut shape = self.shape.clone();
        if self.column_major {
            shape.reverse();
        }
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => file_error(path, "the data ends early"),
            _ => file_error(path, error),
        };
        let tensor = device
            .upload_chunks(to, &shape, |chunk| self.fill(data, to, chunk).map_err(unreadable))?;
        // An archive checks its checksum on reaching the end.
        data.read(&mut [0]).map(drop).map_err(unreadable)?;
        let reversed: Vec<isize> = (0..shape.len() as isize).rev().collect();
        if self.column_major { tensor.transpose(&reversed) } else { Ok(tensor) }
    }

    fn fill(&self, data: &mut dyn Read, to: DType, chunk: &mut [u8]) -> io::Result<()> {
        const BLOCK: usize = 1 << 14;
        if self.element == Stored::of(to) && self.big_endian == cfg!(target_endian = "big") {
            return data.read_exact(chunk);
        }
        let size = self.element.size();
        let mut raw = vec![0; BLOCK * size];
        for block in chunk.chunks_mut(BLOCK * to.size()) {
            let raw = &mut raw[..block.len() / to.size() * size];
            data.read_exact(raw)?;
            for (from, into) in raw.chunks_exact_mut(size).zip(block.chunks_exact_mut(to.size())) {
                if !self.big_endian {
                    from.reverse();
                }
                let bits = from.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                into.copy_from_slice(&self.element.convert(bits, to).to_le_bytes()[..to.size()]);
                if cfg!(target_endian = "big") {
                    into.reverse();
                }
            }
        }
        Ok(())
    }
}
