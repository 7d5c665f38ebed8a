//! A wgpu device whose failures are values.
//!
//! wgpu reports errors through callbacks, and its `Device::poll` panics on a lost device. Submitting
//! and waiting therefore go through wgpu-core, which returns them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use registry_core::DeviceError;
use wgpu::ErrorFilter;

/// A wait checks this often whether another thread has found the device lost.
const WAIT_SLICE: Duration = Duration::from_millis(200);

/// A submission's place in the queue. The default is before all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

pub struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    lost: Arc<OnceLock<String>>,
    completed: AtomicU64,
}

impl Gpu {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let lost = Arc::new(OnceLock::new());
        let why = Arc::clone(&lost);
        device.set_device_lost_callback(move |_, message| {
            why.get_or_init(|| format!("the graphics driver says: {message}"));
        });
        // wgpu drops a whole batch for one error in it, after which no buffer can be trusted.
        let why = Arc::clone(&lost);
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            why.get_or_init(|| format!("wgpu rejected queued work: {error}"));
        }));
        Self { device, queue, lost, completed: AtomicU64::new(0) }
    }

    /// Fails once the device is lost.
    pub fn check(&self) -> Result<(), DeviceError> {
        self.lost.get().map_or(Ok(()), |why| Err(DeviceError::Lost(why.clone())))
    }

    /// Marks the device lost. The first cause is the one that is kept.
    pub fn lose(&self, why: impl ToString) -> DeviceError {
        DeviceError::Lost(self.lost.get_or_init(|| why.to_string()).clone())
    }

    /// Runs `create`, whose errors then leave the device usable.
    pub fn catching<T>(&self, create: impl FnOnce(&wgpu::Device) -> T) -> Result<T, wgpu::Error> {
        let filters = [ErrorFilter::Validation, ErrorFilter::OutOfMemory, ErrorFilter::Internal];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let created = create(&self.device);
        let mut first = None;
        for scope in scopes.into_iter().rev() {
            first = first.or(pollster::block_on(scope.pop()));
        }
        first.map_or(Ok(created), Err)
    }

    pub fn buffer(
        &self,
        size: u64,
        usage: wgpu::BufferUsages,
    ) -> Result<wgpu::Buffer, DeviceError> {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let created = self.catching(|device| device.create_buffer(&descriptor));
        self.check()?;
        created.map_err(|error| match error {
            wgpu::Error::OutOfMemory { .. } => {
                DeviceError::OutOfMemory { requested: size, free: None }
            }
            other => DeviceError::Driver(other.to_string()),
        })
    }

    pub fn submit(&self, commands: wgpu::CommandBuffer) -> Result<Ticket, DeviceError> {
        self.check()?;
        let core = self.queue.as_core().zip(commands.as_core());
        let index = core.and_then(|(queue, commands)| queue.submit(&[commands]));
        self.check()?;
        index.map(Ticket).ok_or_else(|| self.lose("the driver refused a submission"))
    }

    /// Whether a wait has seen this submission finish.
    pub fn has_finished(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.completed.load(Ordering::Acquire)
    }

    /// Waits for a submission, and returns `false` if `timeout` passed first.
    pub fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<bool, DeviceError> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        while !self.has_finished(ticket) {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let slice = left.map_or(WAIT_SLICE, |left| left.min(WAIT_SLICE));
            if !self.poll(ticket, slice)? && left.is_some_and(|left| left <= WAIT_SLICE) {
                return Ok(false);
            }
        }
        self.check().map(|()| true)
    }

    /// Waits at most `timeout` for a submission, then runs wgpu's callbacks and frees what finished
    /// work held.
    pub fn poll(&self, ticket: Ticket, timeout: Duration) -> Result<bool, DeviceError> {
        self.check()?;
        let core = self.device.as_core().ok_or_else(|| self.lose("not a native device"))?;
        let wait =
            wgpu::wgt::PollType::Wait { submission_index: Some(ticket.0), timeout: Some(timeout) };
        match core.poll(wait) {
            Ok(_) => {
                self.completed.fetch_max(ticket.0, Ordering::AcqRel);
                Ok(true)
            }
            Err(error) => match error.to_poll_error() {
                Some(wgpu::PollError::Timeout) => Ok(false),
                _ => Err(self.lose(error)),
            },
        }
    }
}
