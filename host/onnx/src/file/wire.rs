//! The wire format of Protocol Buffers, read from a stream so that long fields can be passed over.

use std::io::{BufReader, Read, Seek};
use std::ops::Range;

use super::Problem;

/// The most fields and list entries that a model may have, apart from the contents of its weights.
const MAX_ITEMS: usize = 1 << 23;
/// The longest name or text attribute, in bytes.
const MAX_TEXT: u64 = 1 << 20;

type Result<T> = std::result::Result<T, Problem>;

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

pub(super) struct Reader<'a> {
    source: BufReader<Box<dyn Source + 'a>>,
    at: u64,
    len: u64,
    items: usize,
}

/// One field of a message.
pub(super) struct Field {
    pub number: u64,
    /// Where its value is. A packed list is the same bytes as its entries' values end to end.
    pub bytes: Range<u64>,
}

impl<'a> Reader<'a> {
    pub fn new(source: impl Read + Seek + 'a, len: u64) -> Self {
        Self { source: BufReader::new(Box::new(source)), at: 0, len, items: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn position(&self) -> u64 {
        self.at
    }

    pub fn seek(&mut self, to: u64) -> Result<()> {
        let distance = to.wrapping_sub(self.at) as i64;
        self.source.seek_relative(distance).map_err(|error| error.to_string())?;
        self.at = to;
        Ok(())
    }

    pub fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.source.read_exact(bytes).map_err(|error| match error.kind() {
            std::io::ErrorKind::UnexpectedEof => format!("it ends early, at byte {}", self.len),
            _ => error.to_string(),
        })?;
        self.at += bytes.len() as u64;
        Ok(())
    }

    /// A variable-length integer that ends by `end`.
    pub fn varint(&mut self, end: u64) -> Result<u64> {
        let (start, mut value) = (self.at, 0);
        for shift in (0..64).step_by(7).take(end.saturating_sub(start).min(10) as usize) {
            let mut byte = [0];
            self.fill(&mut byte)?;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(format!("the number at byte {start} has no end"))
    }

    fn count_item(&mut self) -> Result<()> {
        self.items += 1;
        match self.items > MAX_ITEMS {
            true => Err(format!("it has more than {MAX_ITEMS} fields")),
            false => Ok(()),
        }
    }

    /// Calls `each` on the fields of the message in `bytes`, with the reader at the field's value.
    pub fn message(
        &mut self,
        bytes: &Range<u64>,
        mut each: impl FnMut(&mut Self, &Field) -> Result<()>,
    ) -> Result<()> {
        self.seek(bytes.start)?;
        while self.at < bytes.end {
            self.count_item()?;
            let (at, tag) = (self.at, self.varint(bytes.end)?);
            let mut start = self.at;
            let len = match (tag >> 3, tag & 7) {
                (1.., 0) => self.varint(bytes.end).map(|_| self.at - start)?,
                (1.., 1) => 8,
                (1.., 2) => self.varint(bytes.end).inspect(|_| start = self.at)?,
                (1.., 5) => 4,
                _ => return Err(format!("byte {at} doesn't begin a field")),
            };
            let left = bytes.end - start;
            if len > left {
                return Err(format!("the field at byte {at} has {len} bytes, but {left} are left"));
            }
            self.seek(start)?;
            each(self, &Field { number: tag >> 3, bytes: start..start + len })?;
            self.seek(start + len)?;
        }
        Ok(())
    }

    pub fn int(&mut self, field: &Field) -> Result<i64> {
        self.varint(field.bytes.end).map(|value| value as i64)
    }

    pub fn ints(&mut self, field: &Field, into: &mut Vec<i64>) -> Result<()> {
        while self.at < field.bytes.end {
            self.count_item()?;
            into.push(self.int(field)?);
        }
        Ok(())
    }

    pub fn float(&mut self, field: &Field) -> Result<f32> {
        if field.bytes.end - self.at < 4 {
            return Err(format!("the float at byte {} is cut short", self.at));
        }
        let mut bytes = [0; 4];
        self.fill(&mut bytes).map(|()| f32::from_le_bytes(bytes))
    }

    pub fn floats(&mut self, field: &Field, into: &mut Vec<f32>) -> Result<()> {
        while self.at < field.bytes.end {
            self.count_item()?;
            into.push(self.float(field)?);
        }
        Ok(())
    }

    pub fn text(&mut self, field: &Field) -> Result<String> {
        let len = field.bytes.end - field.bytes.start;
        if len > MAX_TEXT {
            return Err(format!("the text at byte {} has more than {MAX_TEXT} bytes", self.at));
        }
        let mut bytes = vec![0; len as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
