//! Large transfers from and to ordinary memory.
//!
//! Each thread copies through one pinned buffer while the bus works on its other one.

use registry_core::DeviceError;
use registry_core::sync::Mutex;
use registry_support::staging::{copy_in_lanes, double_buffered, lane_count};

use crate::driver::{Current, Event, HostMemory};

/// Long enough for the bus to hide the driver's calls, and short enough to stay in cache.
const CHUNK: usize = 2 << 20;
const SHORTEST_CHUNK: usize = 256 << 10;
/// What it takes to pay for starting a thread.
const BYTES_PER_LANE: usize = 4 << 20;
const MOST_LANES: usize = 12;

/// A pinned buffer of `CHUNK` bytes.
struct Stage {
    memory: HostMemory,
    /// The point after the last copy that uses it.
    idle: Event,
}

/// What one thread copies through.
struct Lane([Stage; 2]);

/// The lanes that no transfer is using. They are made on demand.
pub struct Lanes {
    idle: Mutex<Vec<Lane>>,
}

/// The lanes of one transfer, at least one.
pub struct Lease<'a> {
    lanes: Vec<Lane>,
    home: &'a Lanes,
}

impl Lanes {
    pub fn new() -> Self {
        Self { idle: Mutex::default() }
    }

    /// Lanes for `len` bytes, or `None` if no memory can be pinned.
    pub fn lease(
        &self,
        current: &Current<'_>,
        len: usize,
    ) -> Result<Option<Lease<'_>>, DeviceError> {
        let mut lease = Lease { lanes: Vec::new(), home: self };
        for _ in 0..lane_count(len, BYTES_PER_LANE, MOST_LANES) {
            let idle = self.idle.lock().pop();
            match idle.map_or_else(|| Lane::new(current), Ok) {
                Ok(lane) => lease.lanes.push(lane),
                Err(DeviceError::OutOfMemory { .. }) => break,
                Err(error) => return Err(error),
            }
        }
        if lease.lanes.is_empty() {
            log::warn!("no host memory can be pinned, so the driver stages {len} bytes, slowly");
            return Ok(None);
        }
        Ok(Some(lease))
    }

    pub fn trim(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        drop(idle);
    }
}

/// Even a short transfer is cut in four, so that the two copies overlap.
fn chunk_len(len: usize) -> usize {
    (len / 4).next_multiple_of(4096).clamp(SHORTEST_CHUNK, CHUNK)
}

impl Lease<'_> {
    /// Returns once every chunk is staged and queued.
    pub fn upload(
        mut self,
        current: &Current<'_>,
        to: u64,
        data: &[u8],
    ) -> Result<(), DeviceError> {
        let step = chunk_len(data.len());
        let chunks = (to..).step_by(step).zip(data.chunks(step));
        self.run(current, chunks, Lane::upload)
    }

    /// Returns once `into` is filled.
    pub fn download(
        mut self,
        current: &Current<'_>,
        from: u64,
        into: &mut [u8],
    ) -> Result<(), DeviceError> {
        let step = chunk_len(into.len());
        let chunks = (from..).step_by(step).zip(into.chunks_mut(step));
        self.run(current, chunks, Lane::download)
    }

    /// Shares `chunks` among the lanes.
    fn run<Chunk>(
        &mut self,
        current: &Current<'_>,
        chunks: impl Iterator<Item = Chunk> + Send,
        copy: impl Fn(
            &mut Lane,
            &Current<'_>,
            &mut dyn Iterator<Item = Chunk>,
        ) -> Result<(), DeviceError>
        + Sync,
    ) -> Result<(), DeviceError> {
        let queue = current.queue();
        let outcome = copy_in_lanes(&mut self.lanes, chunks, |lane, chunks| {
            copy(lane, &queue.enter()?, chunks)
        });
        if outcome.is_err() {
            // Their events may not cover every queued copy. Dropping them waits for the stream.
            self.lanes.clear();
        }
        outcome
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut idle = self.home.idle.lock();
        let kept = self.lanes.len().min((2 * MOST_LANES).saturating_sub(idle.len()));
        idle.extend(self.lanes.drain(..kept));
    }
}

impl Lane {
    fn new(current: &Current<'_>) -> Result<Self, DeviceError> {
        let stage = || -> Result<Stage, DeviceError> {
            Ok(Stage { memory: current.alloc_host(CHUNK)?, idle: current.event()? })
        };
        Ok(Self([stage()?, stage()?]))
    }

    /// Each chunk has at most `CHUNK` bytes.
    fn upload(
        &mut self,
        current: &Current<'_>,
        chunks: &mut dyn Iterator<Item = (u64, &[u8])>,
    ) -> Result<(), DeviceError> {
        for (to, chunk) in chunks {
            self.0.swap(0, 1);
            let stage = &self.0[0];
            stage.idle.wait()?;
            // SAFETY: the chunk fits, and the event keeps the buffer from reuse until it is copied.
            unsafe {
                stage.memory.start().copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                current.upload(to, stage.memory.start(), chunk.len())?;
            }
            stage.idle.record(current)?;
        }
        Ok(())
    }

    /// Each chunk has at most `CHUNK` bytes.
    fn download(
        &mut self,
        current: &Current<'_>,
        chunks: &mut dyn Iterator<Item = (u64, &mut [u8])>,
    ) -> Result<(), DeviceError> {
        double_buffered(
            chunks.zip(self.0.iter().cycle()),
            |((from, chunk), stage)| {
                // SAFETY: the chunk fits. The stage's last chunk has finished, and this one is read
                // only after the event.
                unsafe { current.download(stage.memory.start(), from, chunk.len())? };
                stage.idle.record(current)?;
                Ok((chunk, stage))
            },
            |(chunk, stage)| {
                stage.idle.wait()?;
                // SAFETY: the copy of this many bytes into the stage has finished.
                unsafe {
                    stage.memory.start().copy_to_nonoverlapping(chunk.as_mut_ptr(), chunk.len())
                };
                Ok(())
            },
        )
    }
}
