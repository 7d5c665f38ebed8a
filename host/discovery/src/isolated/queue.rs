//! The worker's in-order queue, which owns the real buffers and kernels.
//!
//! Nobody waits for most commands, so the error of one poisons the buffers that it would have
//! written, and whatever is computed from those. Reading a poisoned buffer gives that error, on any
//! thread and however often: work that didn't run is never taken for an answer.

use std::sync::atomic::Ordering;

use registry_core::DeviceError;
use registry_core::loader::{Buffer, BufferView, DeviceHandle, Kernel, Launch};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::command::{Command, Piece, Run};
use super::pins::Pins;
use super::reply::NO_REPLY;
use super::server::Replies;
use super::shared_memory::SharedMemory;

type Result<T> = std::result::Result<T, DeviceError>;

pub(super) enum Job {
    /// A command and its request id.
    Run(Command<'static>, u64),
    /// A new kernel and its number.
    Keep(u64, Kernel),
}

pub(super) struct Queue {
    device: DeviceHandle,
    // Before the memory, so that it is dropped first.
    pins: Pins,
    memory: SharedMemory,
    replies: Replies,
    /// An error is that of an allocation which the application didn't wait for.
    buffers: FxHashMap<u64, Result<Buffer>>,
    kernels: FxHashMap<u64, Kernel>,
    poisoned: FxHashMap<u64, DeviceError>,
    /// The first such error that neither a wait nor a read has given.
    unreported: Option<DeviceError>,
}

impl Queue {
    pub fn new(device: DeviceHandle, memory: SharedMemory, replies: Replies) -> Self {
        Self {
            device,
            pins: Pins::default(),
            memory,
            replies,
            buffers: FxHashMap::default(),
            kernels: FxHashMap::default(),
            poisoned: FxHashMap::default(),
            unreported: None,
        }
    }

    pub fn run(&mut self, job: Job) {
        match job {
            Job::Keep(id, kernel) => drop(self.kernels.insert(id, kernel)),
            Job::Run(command, request) => {
                let replies = self.replies;
                if command == Command::Notify {
                    self.device.notify(move || replies.send(request, Ok(())));
                } else {
                    let result = self.execute(command, request != NO_REPLY);
                    if request != NO_REPLY || matches!(result, Err(DeviceError::Lost(_))) {
                        replies.send(request, result);
                    }
                }
                self.memory.progress().fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    fn execute(&mut self, command: Command<'_>, awaited: bool) -> Result<()> {
        match command {
            Command::Alloc { buffer, dtype, len } => {
                let made = self.device.alloc(dtype, len);
                let result = made.as_ref().map(drop).map_err(Clone::clone);
                if result.is_ok() || !awaited {
                    self.buffers.insert(buffer, made);
                }
                return result;
            }
            Command::FreeBuffer(id) => {
                self.buffers.remove(&id);
                self.poisoned.remove(&id);
            }
            Command::FreeKernel(id) => drop(self.kernels.remove(&id)),
            Command::WriteInline { buffer, offset, data } => {
                let written = self.buffer(buffer).and_then(|to| to.write(offset, &data));
                return self.poison_on_error(written, [buffer]);
            }
            Command::Write(piece) => {
                let written = self.with_piece(piece, |to, data| to.write(piece.offset, data));
                return self.poison_on_error(written, [piece.buffer]);
            }
            Command::Read(piece) => return self.read(piece),
            Command::Submit(runs) => {
                let submitted = self.check_inputs(&runs).and_then(|()| self.submit(&runs));
                let outputs = runs.iter().flat_map(|run| &run.outputs);
                return self.poison_on_error(submitted, outputs.map(|view| view.buffer));
            }
            Command::Wait => {
                self.device.wait(None)?;
                return self.unreported.take().map_or(Ok(()), Err);
            }
            Command::Trim => {
                self.pins = Pins::default();
                return self.device.trim();
            }
            // A marker is only answered, and the rest are not run here.
            _ => {}
        }
        Ok(())
    }

    fn buffer(&self, id: u64) -> Result<&Buffer> {
        self.buffers.get(&id).ok_or_else(|| unknown("buffer", id))?.as_ref().map_err(Clone::clone)
    }

    fn intact(&self, id: u64) -> Result<()> {
        self.poisoned.get(&id).cloned().map_or(Ok(()), Err)
    }

    fn poison_on_error(
        &mut self,
        result: Result<()>,
        written: impl IntoIterator<Item = u64>,
    ) -> Result<()> {
        result.inspect_err(|error| {
            self.poisoned.extend(written.into_iter().map(|id| (id, error.clone())));
            self.unreported.get_or_insert_with(|| error.clone());
        })
    }

    fn with_piece(
        &mut self,
        piece: Piece,
        copy: impl FnOnce(&Buffer, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the application releases only slots that it has held since before a `Trim`.
        unsafe { self.pins.prepare(&self.device, &self.memory, piece.slot, piece.bytes) };
        let buffer = self.buffer(piece.buffer)?;
        // SAFETY: the slot is the worker's until this command is answered.
        unsafe { self.memory.with_slot(piece.slot, 0..piece.bytes, |slot| copy(buffer, slot)) }
    }

    fn read(&mut self, piece: Piece) -> Result<()> {
        let read = self.intact(piece.buffer);
        let read =
            read.and_then(|()| self.with_piece(piece, |from, to| from.read(piece.offset, to)));
        read.inspect_err(|error| drop(self.unreported.take_if(|first| first == error)))
    }

    /// Fails if a dispatch reads a poisoned buffer that no earlier one has written afresh.
    fn check_inputs(&mut self, runs: &[Run]) -> Result<()> {
        if self.poisoned.is_empty() {
            return Ok(());
        }
        for run in runs {
            run.inputs.iter().try_for_each(|input| self.intact(input.buffer))?;
            for output in &run.outputs {
                self.poisoned.remove(&output.buffer);
            }
        }
        Ok(())
    }

    fn submit(&self, runs: &[Run]) -> Result<()> {
        let mut views = SmallVec::<[BufferView<'_>; 8]>::new();
        for view in runs.iter().flat_map(|run| run.inputs.iter().chain(&run.outputs)) {
            views.push(self.buffer(view.buffer)?.view(view.offset, &view.shape, &view.strides));
        }
        let mut rest = &views[..];
        let mut launches = SmallVec::<[Launch<'_>; 2]>::new();
        for run in runs {
            let kernel =
                self.kernels.get(&run.kernel).ok_or_else(|| unknown("kernel", run.kernel))?;
            let (inputs, after) = rest.split_at(run.inputs.len());
            let (outputs, after) = after.split_at(run.outputs.len());
            rest = after;
            launches.push(kernel.launch(inputs, outputs, &run.scalars));
        }
        // SAFETY: the application made the same promise about these dispatches to its own handle.
        unsafe { self.device.submit(&launches) }
    }
}

/// The two sides disagree, so nothing more can be trusted.
fn unknown(what: &str, id: u64) -> DeviceError {
    DeviceError::Lost(format!("its worker has no {what} {id}"))
}
