//! The wire format between the host and a worker, in both directions.
//!
//! A frame is a tag byte, a 4-byte little-endian length, and that many bytes of
//! [postcard](https://postcard.jamesmunns.com/wire-format). Postcard has no field names, so the
//! records of `registry-core`, which may gain fields from one release to the next, travel inside it
//! as [`json`].

use std::io::{self, Read, Write};

use postcard::ser_flavors::Flavor;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The largest frame that the host accepts from a worker.
pub(crate) const MAX_REPLY_BYTES: usize = 4 << 20;
/// The largest that a worker accepts, since a kernel's attachment may be a whole model.
pub(crate) const MAX_REQUEST_BYTES: usize = u32::MAX as usize;
const HEADER_BYTES: usize = 5;

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Tag {
    Message = b'M',
    Log = b'L',
}

pub(crate) fn invalid(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

/// Lets postcard write to the end of a buffer that is used again and again.
struct Append<'a>(&'a mut Vec<u8>);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Most numbers take one byte, which is not worth a call of `memcpy`.
        match *bytes {
            [byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Appends `value` to `bytes`, with no frame around it.
pub(crate) fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) -> io::Result<()> {
    postcard::serialize_with_flavor(value, Append(bytes)).map_err(invalid)
}

/// The value that fills `body`.
pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    match postcard::take_from_bytes(body).map_err(invalid)? {
        (value, []) => Ok(value),
        (_, rest) => Err(invalid(format!("it has {} bytes too many", rest.len()))),
    }
}

/// Appends a frame whose body `fill` appends. After an error, `bytes` is as it was.
pub(crate) fn append_frame(
    bytes: &mut Vec<u8>,
    tag: Tag,
    fill: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let start = bytes.len();
    bytes.extend_from_slice(&[tag as u8, 0, 0, 0, 0]);
    let length = fill(bytes).and_then(|()| {
        let length = bytes.len() - start - HEADER_BYTES;
        u32::try_from(length).map_err(|_| too_long(length, MAX_REQUEST_BYTES))
    });
    let length = length.inspect_err(|_| bytes.truncate(start))?;
    bytes[start + 1..start + HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

/// Writes `message` as one frame.
pub(crate) fn send(stream: &mut impl Write, tag: Tag, message: &impl Serialize) -> io::Result<()> {
    let mut frame = Vec::with_capacity(64);
    append_frame(&mut frame, tag, |body| encode(message, body))?;
    stream.write_all(&frame)
}

/// Reads the next frame's body into `body`, if it has at most `limit` bytes.
pub(crate) fn read_frame(
    stream: &mut impl Read,
    limit: usize,
    body: &mut Vec<u8>,
) -> io::Result<Tag> {
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header)?;
    let [tag, length @ ..] = header;
    let known = [Tag::Message, Tag::Log].into_iter().find(|&known| known as u8 == tag);
    let tag = known.ok_or_else(|| invalid("it is not a message"))?;
    let length = u32::from_le_bytes(length) as usize;
    if length > limit {
        return Err(too_long(length, limit));
    }
    body.clear();
    body.shrink_to(MAX_REPLY_BYTES);
    body.try_reserve(length)?;
    body.resize(length, 0);
    stream.read_exact(body).map(|()| tag)
}

fn too_long(length: usize, limit: usize) -> io::Error {
    invalid(format!("its {length} bytes pass the limit of {limit}"))
}

/// A value that travels as [`json`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(serialize = "T: Serialize", deserialize = "T: DeserializeOwned"))]
pub(crate) struct Json<T>(#[serde(with = "json")] pub(crate) T);

/// For `#[serde(with)]`: a field as the bytes of its JSON.
pub(crate) mod json {
    use serde::de::{DeserializeOwned, Error as _};
    use serde::ser::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&serde_json::to_vec(value).map_err(S::Error::custom)?)
    }

    pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(
        from: D,
    ) -> Result<T, D::Error> {
        serde_json::from_slice(<&[u8]>::deserialize(from)?).map_err(|error| {
            // Postcard keeps no text in its errors.
            log::debug!(target: crate::LOG_TARGET, "a record could not be read: {error}");
            D::Error::custom(error)
        })
    }
}

/// For `#[serde(with)]`: a `SmallVec` as a list.
pub(crate) mod small_list {
    use std::fmt;
    use std::marker::PhantomData;

    use serde::de::{SeqAccess, Visitor};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use smallvec::SmallVec;

    #[inline]
    pub fn serialize<S: Serializer>(items: &[impl Serialize], to: S) -> Result<S::Ok, S::Error> {
        items.serialize(to)
    }

    #[inline]
    pub fn deserialize<'de, T: Deserialize<'de>, const N: usize, D: Deserializer<'de>>(
        from: D,
    ) -> Result<SmallVec<[T; N]>, D::Error> {
        struct Items<T, const N: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for Items<T, N> {
            type Value = SmallVec<[T; N]>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            #[inline]
            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
                let mut items = SmallVec::new();
                while let Some(item) = list.next_element()? {
                    items.push(item);
                }
                Ok(items)
            }
        }

        from.deserialize_seq(Items(PhantomData))
    }
}
