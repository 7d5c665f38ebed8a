//! A worker reads requests on its standard input and replies on its standard output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter, Read, Write};
use std::os::windows::io::{AsHandle, AsRawHandle, RawHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use registry_core::sync::Mutex;

const CREATE_NO_WINDOW: u32 = 0x0800_0000;
const STD_OUTPUT_HANDLE: u32 = -11i32 as u32;

#[link(name = "kernel32")]
unsafe extern "system" {
    fn SetStdHandle(which: u32, handle: RawHandle) -> i32;
}

unsafe extern "C" {
    fn _dup2(from: i32, to: i32) -> i32;
    fn _exit(code: i32) -> !;
}

/// The host's end of the conversation.
pub(crate) struct Link {
    requests: PipeWriter,
    /// A pipe has no timeout, so a thread reads it.
    replies: Mutex<Receiver<Vec<u8>>>,
    unread: VecDeque<u8>,
    patience: Duration,
}

impl Link {
    /// Starts `command` with all that it prints going to `output`. A read of the link gives up
    /// after `patience`.
    pub(crate) fn spawn(
        mut command: Command,
        output: PipeWriter,
        patience: Duration,
    ) -> io::Result<(Child, Self)> {
        let (their_input, requests) = io::pipe()?;
        let (mut pipe, their_output) = io::pipe()?;
        let (sender, replies) = sync_channel(4);
        std::thread::Builder::new().name("worker-replies".into()).spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(count @ 1..) = pipe.read(&mut chunk)
                && sender.send(chunk[..count].to_vec()).is_ok()
            {}
        })?;
        command.stdin(their_input).stdout(their_output).stderr(output);
        let child = command.creation_flags(CREATE_NO_WINDOW).spawn()?;
        let replies = Mutex::new(replies);
        Ok((child, Self { requests, replies, unread: VecDeque::new(), patience }))
    }

    pub(crate) fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            match self.replies.get_mut().recv_timeout(self.patience) {
                Ok(chunk) => self.unread = chunk.into(),
                Err(RecvTimeoutError::Timeout) => return Err(ErrorKind::TimedOut.into()),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
            }
        }
        self.unread.read(into)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.requests.write(bytes)
    }

    /// A second handle to write with.
    pub(crate) fn sender(&self) -> io::Result<PipeWriter> {
        self.requests.try_clone()
    }
}

/// Kills a worker. The processes that it started are not tracked.
pub(crate) fn kill_family(worker: &mut Child) {
    // It fails only if the worker has ended.
    let _ = worker.kill();
}

/// Windows has no signals.
pub(crate) fn signal(_status: ExitStatus) -> Option<i32> {
    None
}

/// In a worker: the streams from and to the host, moved out of a driver's way.
pub(crate) fn connect_to_host() -> io::Result<(File, File)> {
    Ok((io::stdin().as_handle().try_clone_to_owned()?.into(), take_stdout()?))
}

/// In a worker: ends it. The processes that it started are not tracked.
pub(crate) fn end_own_family() -> ! {
    exit_now(1)
}

/// Ends the process without running a driver's exit handlers, which can be slow or crash.
pub(crate) fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { _exit(code) }
}

/// A program never has more rights than the user who starts it.
pub(crate) fn is_privileged() -> bool {
    false
}

/// The real standard output. Whatever else prints there from now on goes to standard error.
pub fn take_stdout() -> io::Result<File> {
    let real = io::stdout().as_handle().try_clone_to_owned()?;
    // SAFETY: standard error stays open for the life of the process.
    unsafe {
        _dup2(2, 1);
        SetStdHandle(STD_OUTPUT_HANDLE, io::stderr().as_raw_handle());
    }
    Ok(real.into())
}
