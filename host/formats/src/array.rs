//! An array as a file stores it, and its way onto a device.

use std::io::{self, Read};

use registry_core::DType;
use registry_runtime::{Device, Error, MAX_AXES, Result, Tensor, element_count};

use crate::Problem;
use crate::element::Stored;

pub(super) struct Array {
    pub element: Stored,
    pub shape: Vec<usize>,
    pub big_endian: bool,
    pub column_major: bool,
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

    /// Copies the data to `device` as `to`, or as its own dtype. `refuse` makes the file's errors.
    pub fn upload(
        &self,
        data: &mut dyn Read,
        device: &Device,
        to: Option<DType>,
        refuse: &dyn Fn(Problem) -> Error,
    ) -> Result<Tensor> {
        let Some(to) = to.or(self.element.dtype()) else {
            let advice = "convert it with `--cast` or `load_as`";
            return Err(refuse(format!("{} is not a dtype here: {advice}", self.element).into()));
        };
        let mut shape = self.shape.clone();
        if self.column_major {
            shape.reverse();
        }
        let mut done = 0;
        let tensor = device.upload_chunks(to, &shape, |chunk| {
            self.fill(data, to, chunk, done).map_err(refuse)?;
            done += chunk.len() / to.size();
            Ok(())
        })?;
        // An archive compares a member's checksum only at its end, which a damaged header may put
        // far beyond the data.
        io::copy(data, &mut io::sink()).map_err(|error| refuse(unreadable(error)))?;
        let reversed: Vec<isize> = (0..shape.len() as isize).rev().collect();
        if self.column_major { tensor.transpose(&reversed) } else { Ok(tensor) }
    }

    /// Fills `chunk` with the next elements, of which the first is number `first` in the file.
    fn fill(
        &self,
        data: &mut dyn Read,
        to: DType,
        chunk: &mut [u8],
        first: usize,
    ) -> Result<(), Problem> {
        const BLOCK: usize = 1 << 14;
        let same_type = self.element == Stored::of(to);
        if same_type && self.big_endian == cfg!(target_endian = "big") {
            return data.read_exact(chunk).map_err(unreadable);
        }
        let size = self.element.size();
        let (mut raw, mut position) = (vec![0; BLOCK * size], first);
        for block in chunk.chunks_mut(BLOCK * to.size()) {
            let raw = &mut raw[..block.len() / to.size() * size];
            data.read_exact(raw).map_err(unreadable)?;
            for (from, into) in raw.chunks_exact_mut(size).zip(block.chunks_exact_mut(to.size())) {
                if !self.big_endian {
                    from.reverse();
                }
                let mut bits = from.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                if !same_type {
                    let value = self.element.decode(bits);
                    bits = value.to_bits(to).ok_or_else(|| {
                        let at = self.index_of(position);
                        format!("the value {value} at {at:?} doesn't fit {to}")
                    })?;
                }
                into.copy_from_slice(&bits.to_le_bytes()[..to.size()]);
                if cfg!(target_endian = "big") {
                    into.reverse();
                }
                position += 1;
            }
        }
        Ok(())
    }

    /// The index of the element that is number `position` in the file.
    fn index_of(&self, mut position: usize) -> Vec<usize> {
        let rank = self.shape.len();
        let mut index = vec![0; rank];
        for step in 0..rank {
            let axis = if self.column_major { step } else { rank - 1 - step };
            (index[axis], position) = (position % self.shape[axis], position / self.shape[axis]);
        }
        index
    }
}

fn unreadable(error: io::Error) -> Problem {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the data ends early".into(),
        _ => error.into(),
    }
}
