//! What the application asks of a worker that hosts a device.
//!
//! Each frame holds a request id and a [`Message`]. Buffers and kernels are numbers that the
//! application chose, so it can use one without waiting for a reply.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use registry_core::ext::GraphSpec;
use registry_core::{DType, OpSpec};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use smallvec::SmallVec;

use crate::wire::{self, Tag, json, small_list};

/// A command as the worker decodes it.
pub(super) type Command<'a> = Message<'a, Vec<Run>>;

/// The order of the variants gives their codes on the wire.
///
/// `Runs` is anything with the wire form of a list of [`Run`]s, so that the application can encode
/// its dispatches without copying them first.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Message<'a, Runs> {
    Alloc {
        buffer: u64,
        dtype: DType,
        len: usize,
    },
    FreeBuffer(u64),
    FreeKernel(u64),
    WriteInline {
        buffer: u64,
        offset: usize,
        data: Cow<'a, Bytes>,
    },
    Write(Piece),
    Read(Piece),
    Submit(Runs),
    Wait,
    /// Answered once the device has finished the work before it.
    Notify,
    /// Answered once the worker's queue has come to it.
    Marker,
    Trim,
    Prepare {
        kernel: u64,
        #[serde(with = "json")]
        op: Cow<'a, OpSpec>,
        attachment: Attachment<'a>,
    },
    Compile {
        kernel: u64,
        #[serde(with = "json")]
        graph: Cow<'a, GraphSpec>,
        /// One for each of the graph's ops.
        attachments: Vec<Attachment<'a>>,
    },
    Sample,
    Close,
}

/// The attachment of an op spec, which the spec's JSON leaves out.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Attachment<'a>(Option<Cow<'a, Bytes>>);

impl<'a> Attachment<'a> {
    pub fn of(op: &'a OpSpec) -> Self {
        Self(op.attachment.as_deref().map(|bytes| Cow::Borrowed(Bytes::new(bytes))))
    }

    pub fn restore(self, op: &mut OpSpec) {
        op.attachment = self.0.map(|bytes| Arc::from(&bytes[..]));
    }
}

/// Bytes of a buffer that pass through a slot of the shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Piece {
    pub buffer: u64,
    pub offset: usize,
    pub slot: usize,
    pub bytes: usize,
}

/// A dispatch.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Run {
    pub kernel: u64,
    #[serde(with = "small_list")]
    pub inputs: SmallVec<[View; 2]>,
    #[serde(with = "small_list")]
    pub outputs: SmallVec<[View; 1]>,
    #[serde(with = "small_list")]
    pub scalars: SmallVec<[u64; 2]>,
}

/// An operand.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct View {
    pub buffer: u64,
    pub offset: usize,
    #[serde(with = "small_list")]
    pub shape: SmallVec<[usize; 4]>,
    #[serde(with = "small_list")]
    pub strides: SmallVec<[isize; 4]>,
}

impl<Runs: Serialize> Message<'_, Runs> {
    /// Whether it takes its turn in the device's queue. The others are served out of band, at once.
    pub fn is_queued(&self) -> bool {
        !matches!(self, Self::Prepare { .. } | Self::Compile { .. } | Self::Sample | Self::Close)
    }

    /// Appends the command's frame to `bytes`.
    pub fn encode(&self, request: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
        wire::append_frame(bytes, Tag::Message, |body| wire::encode(&(request, self), body))
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;
    use crate::worker::receive;

    fn submit() -> Command<'static> {
        let view =
            |buffer| View { buffer, offset: 5, shape: smallvec![300], strides: smallvec![-1] };
        let (inputs, outputs) = (smallvec![view(20)], smallvec![view(21)]);
        Command::Submit(vec![Run { kernel: 9, inputs, outputs, scalars: smallvec![7] }])
    }

    fn read(mut bytes: &[u8]) -> io::Result<(u64, Command<'static>)> {
        receive(&mut bytes, &mut Vec::new())
    }

    #[test]
    fn a_dispatch_has_the_documented_form() {
        let mut bytes = Vec::new();
        submit().encode(0, &mut bytes).unwrap();
        // 300 is 0xac 0x02 as a varint, and -1 is 1 in zigzag form.
        let view = |buffer| [1, buffer, 5, 1, 0xac, 0x02, 1, 1];
        let frame = [&b"M\x16\0\0\0"[..], &[0, 6, 1, 9], &view(20), &view(21), &[1, 7]];
        assert_eq!(bytes, frame.concat());
    }

    #[test]
    fn commands_come_back_whole_and_cut_or_padded_ones_are_refused() {
        let piece = Piece { buffer: u64::MAX, offset: 2, slot: 3, bytes: 4 };
        let data = Cow::Borrowed(Bytes::new(&[3, 4, 255]));
        let commands = [
            Command::Alloc { buffer: 1, dtype: DType::BF16, len: 2 },
            Command::WriteInline { buffer: 1, offset: 2, data },
            Command::Read(piece),
            submit(),
        ];
        for command in commands {
            let mut bytes = Vec::new();
            command.encode(77, &mut bytes).unwrap();
            assert_eq!(read(&bytes).unwrap(), (77, command));
            let body = &bytes[5..];
            assert!((0..bytes.len()).all(|len| read(&bytes[..len]).is_err()));
            let is_refused = |body: &[u8]| wire::decode::<(u64, Command<'_>)>(body).is_err();
            assert!((0..body.len()).all(|len| is_refused(&body[..len])));
            assert!(is_refused(&[body, &[0]].concat()));
        }
    }

    #[test]
    fn an_op_keeps_its_attachment_even_an_empty_one() {
        for attachment in [None, Some([].into()), Some([1, 2, 3].into())] {
            let mut sent = OpSpec::new("acme.fft", Vec::new(), Vec::new());
            sent.attachment = attachment;
            let (op, attachment) = (Cow::Borrowed(&sent), Attachment::of(&sent));
            let mut bytes = Vec::new();
            Command::Prepare { kernel: 1, op, attachment }.encode(1, &mut bytes).unwrap();
            let Ok((1, Command::Prepare { mut op, attachment, .. })) = read(&bytes) else {
                panic!("it is not the command that was sent");
            };
            attachment.restore(op.to_mut());
            assert_eq!((&*op, &op.attachment), (&sent, &sent.attachment));
        }
    }
}
