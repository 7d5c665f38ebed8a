//! The worker's side: it opens the device, and shares out the application's commands.
//!
//! The main thread runs the queue. Another reads commands and never waits for the device, so that
//! compiling and sampling go on beside queued work, as they do in process.

use std::io::{self, BufReader, Read, Write};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use registry_core::loader::DeviceHandle;
use registry_core::{DeviceError, Reason};
use serde::Serialize;

use super::command::Command;
use super::queue::{Job, Queue};
use super::reply::{KernelInfo, Opened, Reply};
use super::shared_memory::SharedMemory;
use crate::OpenOptions;
use crate::discovery::route::Route;
use crate::worker::{Host, end_own_family};

/// Compilers recurse deeply, so they get what a main thread has.
const COMPILER_STACK: usize = 8 << 20;
/// The most that is sent of a compiler's log, which keeps a reply within its limit.
const MAX_LOG_BYTES: usize = 256 << 10;

/// Hosts the route's device until the application closes it.
pub(crate) fn serve(
    route: &Route,
    options: &OpenOptions,
    commands: impl Read + Send + 'static,
    host: &'static Host,
) -> io::Result<()> {
    let opened = route.open_here(options).and_then(|device| {
        let memory = SharedMemory::create();
        Ok((device, memory.map_err(|error| super::lacks("shared memory", &error))?))
    });
    let (device, (memory, path)) = match opened {
        Ok(opened) => opened,
        Err(reason) => return host.reply(&Err::<Opened, _>(reason)),
    };
    let extensions = device.extensions().into_iter().map(str::to_owned).collect();
    host.reply(&Ok::<_, Reason>(Opened { extensions, memory: path }))?;

    let (jobs, queued) = channel();
    let desk = Desk { device: device.clone(), jobs, replies: Replies(host) };
    thread::Builder::new().name("commands".into()).spawn(move || {
        if let Err(error) = desk.receive(BufReader::with_capacity(1 << 16, commands)) {
            // The main thread may be stuck in the driver, and the application is gone or garbled.
            let _ = writeln!(io::stderr(), "no command could be read: {error}");
            end_own_family();
        }
    })?;
    let mut queue = Queue::new(device, memory, Replies(host));
    queued.into_iter().for_each(|job| queue.run(job));
    Ok(())
}

/// The way back to the application.
#[derive(Clone, Copy)]
pub(super) struct Replies(&'static Host);

impl Replies {
    pub fn send(self, ticket: u64, mut result: Result<impl Serialize, DeviceError>) {
        if let Err(DeviceError::Compile { log, .. }) = &mut result {
            log.truncate(log.floor_char_boundary(MAX_LOG_BYTES));
        }
        let outcome = result.and_then(|answer| {
            serde_json::to_value(answer).map_err(|error| DeviceError::Driver(error.to_string()))
        });
        // With the application gone, this process is about to end.
        let _ = self.0.reply(&Reply { ticket, outcome });
    }
}

/// Takes commands as they come.
#[derive(Clone)]
struct Desk {
    device: DeviceHandle,
    jobs: Sender<Job>,
    replies: Replies,
}

impl Desk {
    fn receive(self, mut commands: impl Read) -> io::Result<()> {
        loop {
            match Command::decode(&mut commands)? {
                (Command::Close, _) => return Ok(()),
                (command, ticket) if command.is_queued() => self.queue(Job::Run(command, ticket)),
                (command, ticket) => {
                    let desk = self.clone();
                    let aside = thread::Builder::new().stack_size(COMPILER_STACK);
                    if let Err(error) = aside.spawn(move || desk.serve_aside(command, ticket)) {
                        let problem = format!("the worker could not start a thread: {error}");
                        self.replies.send(ticket, Err::<(), _>(DeviceError::Driver(problem)));
                    }
                }
            }
        }
    }

    /// A kernel joins the queue before its reply leaves, and so before any dispatch of it.
    fn serve_aside(&self, command: Command<'_>, ticket: u64) {
        match command {
            Command::Prepare { kernel, op } => {
                let info = self.device.prepare(&op).map(|prepared| {
                    self.queue(Job::Keep(kernel, prepared.kernel));
                    KernelInfo { outputs: prepared.outputs, any_layout: prepared.any_layout }
                });
                self.replies.send(ticket, info);
            }
            Command::Compile { kernel, graph } => {
                let compiled = self.device.compile(&graph);
                self.replies.send(ticket, compiled.map(|made| self.queue(Job::Keep(kernel, made))));
            }
            _ => self.replies.send(ticket, self.device.sample()),
        }
    }

    fn queue(&self, job: Job) {
        // The queue outlives every sender, unless it panicked, which ends the process.
        let _ = self.jobs.send(job);
    }
}
