//! Messages on a byte stream: a tag, a length, then that many bytes of JSON.

use std::io::{self, Read, Write};

use serde::Serialize;

/// The largest message that either side accepts.
pub(super) const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Tag {
    Message = b'M',
    Log = b'L',
}

pub(super) fn write_frame(
    stream: &mut impl Write,
    tag: Tag,
    message: &impl Serialize,
) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    let length = u32::try_from(body.len()).unwrap_or(u32::MAX);
    stream.write_all(&[&[tag as u8][..], &length.to_le_bytes(), &body].concat())
}

pub(super) fn read_frame(stream: &mut impl Read) -> io::Result<(Tag, Vec<u8>)> {
    let invalid = |problem: String| io::Error::new(io::ErrorKind::InvalidData, problem);
    let mut header = [0; 5];
    stream.read_exact(&mut header)?;
    let [tag, length @ ..] = header;
    let known = [Tag::Message, Tag::Log].into_iter().find(|&known| known as u8 == tag);
    let tag = known.ok_or_else(|| invalid("it is not a message".to_owned()))?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(invalid(format!("its {length} bytes pass the limit of {MAX_MESSAGE_BYTES}")));
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    Ok((tag, body))
}
