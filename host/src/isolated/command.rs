//! What the application asks of a worker that hosts a device, and its binary form.
//!
//! A command is its code, its ticket and then its fields. A number is 8 bytes, little-endian, and a
//! list is its length and then its items. Buffers and kernels are numbers that the sender chose.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use registry_core::ext::GraphSpec;
use registry_core::{DType, OpSpec};
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

#[derive(Debug, PartialEq)]
pub(super) enum Command<'a> {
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
        data: Cow<'a, [u8]>,
    },
    Write(Piece),
    Read(Piece),
    Submit(Vec<Run>),
    Wait,
    /// Answered once the device has finished the work before it.
    Notify,
    /// Answered once the worker has come to it.
    Mark,
    Trim,
    Prepare {
        kernel: u64,
        op: Cow<'a, OpSpec>,
    },
    Compile {
        kernel: u64,
        graph: Cow<'a, GraphSpec>,
    },
    Sample,
    Close,
}

/// Bytes of a buffer that pass through a slot of the shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Piece {
    pub buffer: u64,
    pub offset: usize,
    pub slot: usize,
    pub bytes: usize,
}

/// A dispatch.
#[derive(Debug, PartialEq)]
pub(super) struct Run {
    pub kernel: u64,
    pub inputs: SmallVec<[View; 2]>,
    pub outputs: SmallVec<[View; 1]>,
    pub scalars: SmallVec<[u64; 2]>,
}

/// An operand.
#[derive(Debug, PartialEq)]
pub(super) struct View {
    pub buffer: u64,
    pub offset: usize,
    pub shape: SmallVec<[usize; 4]>,
    pub strides: SmallVec<[isize; 4]>,
}

impl<'a> Command<'a> {
    /// Whether it takes its turn in the device's queue. The others are served at once.
    pub fn is_queued(&self) -> bool {
        !matches!(self, Self::Prepare { .. } | Self::Compile { .. } | Self::Sample | Self::Close)
    }

    fn code(&self) -> u64 {
        match self {
            Self::Alloc { .. } => 1,
            Self::FreeBuffer(_) => 2,
            Self::FreeKernel(_) => 3,
            Self::WriteInline { .. } => 4,
            Self::Write(_) => 5,
            Self::Read(_) => 6,
            Self::Submit(_) => 7,
            Self::Wait => 8,
            Self::Notify => 9,
            Self::Mark => 10,
            Self::Trim => 11,
            Self::Prepare { .. } => 12,
            Self::Compile { .. } => 13,
            Self::Sample => 14,
            Self::Close => 15,
        }
    }

    /// Appends the command to `bytes`.
    pub fn encode(&self, ticket: u64, bytes: &mut Vec<u8>) {
        let mut out = Encoder(bytes);
        out.numbers([self.code(), ticket]);
        match self {
            Self::Alloc { buffer, dtype, len } => {
                out.numbers([*buffer, *len as u64]);
                out.bytes(dtype.name().as_bytes());
            }
            Self::FreeBuffer(id) | Self::FreeKernel(id) => out.numbers([*id]),
            Self::WriteInline { buffer, offset, data } => {
                out.numbers([*buffer, *offset as u64]);
                out.bytes(data);
            }
            Self::Write(piece) | Self::Read(piece) => {
                let Piece { buffer, offset, slot, bytes } = *piece;
                out.numbers([buffer, offset as u64, slot as u64, bytes as u64]);
            }
            Self::Submit(runs) => out.list(runs, Encoder::run),
            Self::Prepare { kernel, op } => {
                out.numbers([*kernel]);
                out.json(op);
                out.attachment(op);
            }
            Self::Compile { kernel, graph } => {
                out.numbers([*kernel]);
                out.json(graph);
                graph.ops.iter().for_each(|op| out.attachment(op));
            }
            Self::Wait | Self::Notify | Self::Mark | Self::Trim | Self::Sample | Self::Close => {}
        }
    }

    /// The next command of `stream`, and its ticket.
    pub fn decode(stream: &mut impl Read) -> io::Result<(Self, u64)> {
        let mut input = Decoder(stream);
        let (code, ticket) = (input.number()?, input.number()?);
        let command = match code {
            1 => Self::Alloc { buffer: input.number()?, len: input.size()?, dtype: input.dtype()? },
            2 => Self::FreeBuffer(input.number()?),
            3 => Self::FreeKernel(input.number()?),
            4 => Self::WriteInline {
                buffer: input.number()?,
                offset: input.size()?,
                data: input.bytes()?.into(),
            },
            5 => Self::Write(input.piece()?),
            6 => Self::Read(input.piece()?),
            7 => Self::Submit(input.list(Decoder::run)?),
            8 => Self::Wait,
            9 => Self::Notify,
            10 => Self::Mark,
            11 => Self::Trim,
            12 => {
                let (kernel, mut op) = (input.number()?, input.json::<OpSpec>()?);
                op.attachment = input.attachment()?;
                Self::Prepare { kernel, op: Cow::Owned(op) }
            }
            13 => {
                let (kernel, mut graph) = (input.number()?, input.json::<GraphSpec>()?);
                for op in &mut graph.ops {
                    op.attachment = input.attachment()?;
                }
                Self::Compile { kernel, graph: Cow::Owned(graph) }
            }
            14 => Self::Sample,
            15 => Self::Close,
            other => return Err(invalid(format!("no command has the code {other}"))),
        };
        Ok((command, ticket))
    }
}

struct Encoder<'a>(&'a mut Vec<u8>);

impl Encoder<'_> {
    fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            self.0.extend_from_slice(&number.to_le_bytes());
        }
    }

    fn list<T>(&mut self, items: &[T], put: impl Fn(&mut Self, &T)) {
        self.numbers([items.len() as u64]);
        items.iter().for_each(|item| put(self, item));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.numbers([bytes.len() as u64]);
        self.0.extend_from_slice(bytes);
    }

    fn json(&mut self, record: &impl Serialize) {
        // Specs have only string keys, which is all that JSON can fail on.
        self.bytes(&serde_json::to_vec(record).unwrap_or_default());
    }

    fn attachment(&mut self, op: &OpSpec) {
        self.list(op.attachment.as_slice(), |out, attachment| out.bytes(attachment));
    }

    fn run(&mut self, run: &Run) {
        self.numbers([run.kernel]);
        self.list(&run.inputs, Self::view);
        self.list(&run.outputs, Self::view);
        self.list(&run.scalars, |out, &scalar| out.numbers([scalar]));
    }

    fn view(&mut self, view: &View) {
        self.numbers([view.buffer, view.offset as u64]);
        self.list(&view.shape, |out, &extent| out.numbers([extent as u64]));
        self.list(&view.strides, |out, &stride| out.numbers([stride as u64]));
    }
}

struct Decoder<'a, R>(&'a mut R);

impl<R: Read> Decoder<'_, R> {
    fn number(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn size(&mut self) -> io::Result<usize> {
        usize::try_from(self.number()?).map_err(invalid)
    }

    fn list<T, L: FromIterator<T>>(
        &mut self,
        item: impl Fn(&mut Self) -> io::Result<T>,
    ) -> io::Result<L> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let len = self.size()?;
        let mut bytes = bytemuck::allocation::try_zeroed_vec(len)
            .map_err(|()| io::Error::from(ErrorKind::OutOfMemory))?;
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn json<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        serde_json::from_slice(&self.bytes()?).map_err(invalid)
    }

    fn dtype(&mut self) -> io::Result<DType> {
        let name = String::from_utf8(self.bytes()?).map_err(invalid)?;
        DType::from_name(&name).ok_or_else(|| invalid(format!("no dtype is named {name}")))
    }

    fn attachment(&mut self) -> io::Result<Option<Arc<[u8]>>> {
        let mut attachments: Vec<_> = self.list(Self::bytes)?;
        Ok(attachments.pop().map(Arc::from))
    }

    fn piece(&mut self) -> io::Result<Piece> {
        let (buffer, offset) = (self.number()?, self.size()?);
        Ok(Piece { buffer, offset, slot: self.size()?, bytes: self.size()? })
    }

    fn run(&mut self) -> io::Result<Run> {
        Ok(Run {
            kernel: self.number()?,
            inputs: self.list(Self::view)?,
            outputs: self.list(Self::view)?,
            scalars: self.list(Self::number)?,
        })
    }

    fn view(&mut self) -> io::Result<View> {
        Ok(View {
            buffer: self.number()?,
            offset: self.size()?,
            shape: self.list(Self::size)?,
            strides: self.list(|input| Ok(input.number()? as isize))?,
        })
    }
}

fn invalid(problem: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;

    fn submit() -> Command<'static> {
        let view = |buffer| View { buffer, offset: 5, shape: smallvec![6], strides: smallvec![-1] };
        let (inputs, outputs) = (smallvec![view(20)], smallvec![view(21)]);
        Command::Submit(vec![Run { kernel: 9, inputs, outputs, scalars: smallvec![u64::MAX] }])
    }

    #[test]
    fn a_dispatch_has_the_documented_form() {
        let mut bytes = Vec::new();
        submit().encode(0, &mut bytes);
        let numbers = [7, 0, 1, 9, 1, 20, 5, 1, 6, 1, -1, 1, 21, 5, 1, 6, 1, -1, 1, -1];
        assert_eq!(bytes, numbers.map(i64::to_le_bytes).concat());
    }

    #[test]
    fn commands_come_back_whole_and_cut_ones_are_refused() {
        let plain = OpSpec::new("acme.fft", Vec::new(), Vec::new());
        let (mut empty, mut model) = (plain.clone(), plain.clone());
        (empty.attachment, model.attachment) = (Some([].into()), Some([1, 2, 3].into()));
        let mut graph = GraphSpec::default();
        graph.ops = vec![empty, plain, model.clone()];
        let piece = Piece { buffer: 1, offset: 2, slot: 3, bytes: 4 };
        let commands = [
            Command::Alloc { buffer: 1, dtype: DType::BF16, len: 2 },
            Command::WriteInline { buffer: 1, offset: 2, data: vec![3, 4, 5].into() },
            Command::Write(piece),
            Command::Read(piece),
            submit(),
            Command::Prepare { kernel: 1, op: Cow::Owned(model) },
            Command::Compile { kernel: 2, graph: Cow::Owned(graph) },
        ];
        for command in commands {
            let mut bytes = Vec::new();
            command.encode(77, &mut bytes);
            assert!((0..bytes.len()).all(|len| Command::decode(&mut &bytes[..len]).is_err()));
            assert_eq!(Command::decode(&mut &bytes[..]).unwrap(), (command, 77));
        }
    }
}
