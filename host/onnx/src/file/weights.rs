//! Streams a weight from the model's file, or from its external data, to a device.

use std::ops::Range;
use std::path::{Component, Path};

use registry_runtime::{Device, Error, MAX_AXES, element_count};

use super::wire::Reader;
use super::{ModelFile, Problem, Weight};
use crate::ElementType;
use crate::stop::{Result, Stop};
use crate::value::{Value, held, store};

/// A weight whose description agrees with the bytes that it has.
struct Located {
    shape: Vec<usize>,
    /// The bytes of one element.
    size: usize,
    pieces: Vec<Range<u64>>,
    is_varints: bool,
    external: Option<Reader<'static>>,
}

impl Weight {
    pub fn element(&self) -> ElementType {
        ElementType::from_code(self.code)
    }

    /// The file that holds its data, unless that is the model's own.
    pub fn external_file(&self) -> Option<&String> {
        self.external.get("location").filter(|_| self.is_external)
    }
}

impl ModelFile<'_> {
    fn weight_error(&self, weight: &Weight, problem: Problem) -> Error {
        self.error(format!("the tensor `{}`: {problem}", weight.name))
    }

    /// The bytes of a weight's elements, once it is known that the file has them.
    pub fn measure(&self, weight: &Weight) -> Result<u64, Error> {
        let located = self.locate(weight).map_err(|problem| self.weight_error(weight, problem))?;
        Ok(located.shape.iter().product::<usize>() as u64 * located.size as u64)
    }

    /// Copies a weight to `device`, and tells `progress` how many more of its bytes are there.
    pub fn load(
        &mut self,
        weight: &Weight,
        device: &Device,
        progress: &dyn Fn(u64),
    ) -> Result<Value, Error> {
        let located = self.locate(weight).map_err(|problem| self.weight_error(weight, problem))?;
        let Located { shape, size, pieces, is_varints, external } = located;
        let (element, pieces) = (weight.element(), pieces.into_iter());
        let loaded = match external {
            Some(mut reader) => {
                let end = reader.position();
                Elements { reader: &mut reader, pieces, end, element, size, is_varints }
                    .load(&shape, device, progress)
            }
            None => {
                let (end, reader) = (self.reader.position(), &mut self.reader);
                Elements { reader, pieces, end, element, size, is_varints }
                    .load(&shape, device, progress)
            }
        };
        loaded.map_err(|stop| match stop {
            Stop::Invalid(problem) => self.weight_error(weight, problem),
            other => other.at(&format!("the tensor `{}`", weight.name), device),
        })
    }

    fn locate(&self, weight: &Weight) -> Result<Located, Problem> {
        let (element, dims) = (weight.element(), &weight.dims);
        let size = element.size().ok_or_else(|| format!("{element} can't be read"))?;
        if dims.len() > MAX_AXES {
            return Err(format!("it has {} axes, and the limit is {MAX_AXES}", dims.len()));
        }
        let shape: Option<Vec<usize>> = dims.iter().map(|&dim| dim.try_into().ok()).collect();
        let count = shape.as_deref().and_then(element_count).map(|count| count as u64);
        let bytes = count.and_then(|count| count.checked_mul(size as u64));
        let (Some(shape), Some(count), Some(bytes)) = (shape, count, bytes) else {
            return Err(format!("{dims:?} is not a possible shape"));
        };
        let (external, pieces, is_varints) = match weight.is_external {
            true => self
                .external(weight, bytes)
                .map(|(reader, piece)| (Some(reader), vec![piece], false))?,
            false => (None, weight.pieces.clone(), weight.is_varints),
        };
        let given: u64 = pieces.iter().map(|piece| piece.end - piece.start).sum();
        let possible = if is_varints { count..=count.saturating_mul(10) } else { bytes..=bytes };
        if !possible.contains(&given) {
            return Err(format!("{element}{shape:?} can't be the {given} bytes that it has"));
        }
        Ok(Located { shape, size, pieces, is_varints, external })
    }

    fn external(
        &self,
        weight: &Weight,
        bytes: u64,
    ) -> Result<(Reader<'static>, Range<u64>), Problem> {
        let model = self
            .path
            .as_deref()
            .ok_or("its data is in another file: open the model by its path")?;
        let location =
            weight.external.get("location").ok_or("its external data has no location")?;
        let about = |problem: &str| format!("its external data `{location}` {problem}");
        let mut parts = Path::new(location).components();
        if !parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(about("is outside the model's folder"));
        }
        let resolve =
            |path: &Path| path.canonicalize().map_err(|it| about(&format!("can't be read: {it}")));
        let path = resolve(&model.with_file_name(location))?;
        // A download cache links the model and its data into one folder of its own.
        let folders = [resolve(&model.with_file_name("."))?, resolve(model)?.with_file_name("")];
        if !folders.iter().any(|folder| path.starts_with(folder)) {
            return Err(about("is a link that leads outside the model's folder"));
        }
        let reader =
            super::open(&path).map_err(|problem| about(&format!("is unusable: {problem}")))?;
        let number = |key, default| match weight.external.get(key) {
            Some(text) => {
                text.parse::<u64>().map_err(|_| about(&format!("has the {key} `{text}`")))
            }
            None => Ok(default),
        };
        let (offset, length, len) = (number("offset", 0)?, number("length", bytes)?, reader.len());
        match offset.checked_add(length).filter(|&end| end <= len) {
            Some(end) => Ok((reader, offset..end)),
            None => {
                Err(about(&format!("has {len} bytes, too few for {length} from byte {offset}")))
            }
        }
    }
}

/// Reads the elements of one weight in order.
struct Elements<'r, 'a> {
    reader: &'r mut Reader<'a>,
    pieces: std::vec::IntoIter<Range<u64>>,
    /// The end of the piece that is being read.
    end: u64,
    element: ElementType,
    size: usize,
    is_varints: bool,
}

impl Elements<'_, '_> {
    fn load(mut self, shape: &[usize], device: &Device, progress: &dyn Fn(u64)) -> Result<Value> {
        let (element, count) = (self.element, shape.iter().product::<usize>());
        let mut unreported = count * self.size;
        let value = if Value::fits_host(element, shape) {
            let values = (0..count).map(|_| self.integer()).collect::<Result<Vec<_>>>()?;
            Value::host(element, shape.len(), values)
        } else if count == 1 {
            // The compiler knows the value of a single number that is uploaded whole.
            let dtype = held(element, device)?;
            let mut bytes = vec![0; dtype.size()];
            self.fill(&mut bytes, dtype.size())?;
            Value::device(element, device.upload_bytes(dtype, shape, &bytes)?)
        } else {
            let (dtype, mut failure) = (held(element, device)?, None);
            let uploaded = device.upload_chunks(dtype, shape, |chunk| {
                failure = self.fill(chunk, dtype.size()).err();
                let read = chunk.len() / dtype.size() * self.size;
                progress(read as u64);
                unreported -= read;
                failure
                    .as_ref()
                    .map_or(Ok(()), |_| Err(Error::argument("upload", "it was abandoned")))
            });
            Value::device(element, uploaded.map_err(|error| failure.unwrap_or(error.into()))?)
        };
        progress(unreported as u64);
        match self.reader.position() == self.end && self.pieces.all(|piece| piece.is_empty()) {
            true => Ok(value.constant_if(true)),
            false => Err(Stop::Invalid(format!("it has more elements than {shape:?}"))),
        }
    }

    /// Fills `bytes` with elements of `held` bytes each.
    fn fill(&mut self, bytes: &mut [u8], held: usize) -> Result<()> {
        if held == self.size && !self.is_varints {
            return self.copy(bytes);
        }
        bytes.chunks_mut(held).try_for_each(|place| store(self.integer()?, self.element, place))
    }

    /// Moves to the next piece if this one is used up, and gives the bytes that are left of it.
    fn advance(&mut self) -> Result<u64> {
        if self.reader.position() == self.end {
            let too_few = || Stop::Invalid("it has fewer elements than its shape".into());
            let piece = self.pieces.next().ok_or_else(too_few)?;
            self.reader.seek(piece.start).map_err(Stop::Invalid)?;
            self.end = piece.end;
        }
        Ok(self.end - self.reader.position())
    }

    fn copy(&mut self, mut bytes: &mut [u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at_mut(self.advance()?.min(bytes.len() as u64) as usize);
            self.reader.fill(now).map_err(Stop::Invalid)?;
            bytes = later;
        }
        Ok(())
    }

    /// The next element as an integer, which for a half type is its bits.
    fn integer(&mut self) -> Result<i64> {
        let mut bytes = [0; 8];
        if self.is_varints {
            self.advance()?;
            bytes = self.reader.varint(self.end).map_err(Stop::Invalid)?.to_le_bytes();
        } else {
            self.copy(&mut bytes[..self.size])?;
        }
        // A signed number that is packed in fewer bytes needs its sign again.
        let value = i64::from_le_bytes(bytes);
        Ok(if self.is_varints { value } else { self.element.wrap(value) })
    }
}
