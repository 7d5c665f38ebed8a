//! Large transfers from and to ordinary memory.
//!
//! One thread copies memory several times slower than the bus carries it. So several threads each
//! take chunks in turn, and copy through one pinned buffer while the bus works on their other one.

use parking_lot::Mutex;
use registry_core::DeviceError;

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
    threads: usize,
}

/// The lanes of one transfer, at least one.
pub struct Crew<'a> {
    lanes: Vec<Lane>,
    home: &'a Lanes,
}

impl Lanes {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { idle: Mutex::default(), threads: cores.min(MOST_LANES) }
    }

    /// Lanes for `len` bytes, or `None` if no memory can be pinned.
    pub fn hire(&self, current: &Current<'_>, len: usize) -> Result<Option<Crew<'_>>, DeviceError> {
        let mut crew = Crew { lanes: Vec::new(), home: self };
        for _ in 0..(len / BYTES_PER_LANE).clamp(1, self.threads) {
            let idle = self.idle.lock().pop();
            match idle.map_or_else(|| Lane::new(current), Ok) {
                Ok(lane) => crew.lanes.push(lane),
                Err(DeviceError::OutOfMemory { .. }) => break,
                Err(error) => return Err(error),
            }
        }
        if crew.lanes.is_empty() {
            log::warn!("no host memory can be pinned, so the driver stages {len} bytes, slowly");
            return Ok(None);
        }
        Ok(Some(crew))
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

impl Crew<'_> {
    /// Returns once every chunk is staged and queued.
    pub fn upload(
        mut self,
        current: &Current<'_>,
        to: u64,
        data: &[u8],
    ) -> Result<(), DeviceError> {
        let step = chunk_len(data.len());
        let chunks = Mutex::new((to..).step_by(step).zip(data.chunks(step)));
        self.run(current, |lane, current| lane.upload(current, || chunks.lock().next()))
    }

    /// Returns once `into` is filled.
    pub fn download(
        mut self,
        current: &Current<'_>,
        from: u64,
        into: &mut [u8],
    ) -> Result<(), DeviceError> {
        let step = chunk_len(into.len());
        let chunks = Mutex::new((from..).step_by(step).zip(into.chunks_mut(step)));
        self.run(current, |lane, current| lane.download(current, || chunks.lock().next()))
    }

    /// Runs `work` on each lane at once, the first on this thread.
    fn run(
        &mut self,
        current: &Current<'_>,
        work: impl Fn(&mut Lane, &Current<'_>) -> Result<(), DeviceError> + Sync,
    ) -> Result<(), DeviceError> {
        let (queue, work) = (current.queue(), &work);
        let mut lanes = self.lanes.iter_mut();
        let own = lanes.next();
        let outcome = std::thread::scope(|scope| {
            // The chunks of a thread that can't be started go to the others.
            let helpers: Vec<_> = lanes
                .filter_map(|lane| {
                    let thread = std::thread::Builder::new().name("cuda-copy".into());
                    thread.spawn_scoped(scope, move || work(lane, &queue.enter()?)).ok()
                })
                .collect();
            let own = own.map_or(Ok(()), |lane| work(lane, current));
            helpers.into_iter().try_fold(own?, |(), helper| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        });
        if outcome.is_err() {
            // Their events may not cover every queued copy. Dropping them waits for the stream.
            self.lanes.clear();
        }
        outcome
    }
}

impl Drop for Crew<'_> {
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
    fn upload<'a>(
        &mut self,
        current: &Current<'_>,
        next: impl Fn() -> Option<(u64, &'a [u8])>,
    ) -> Result<(), DeviceError> {
        while let Some((to, chunk)) = next() {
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
    fn download<'a>(
        &mut self,
        current: &Current<'_>,
        next: impl Fn() -> Option<(u64, &'a mut [u8])>,
    ) -> Result<(), DeviceError> {
        let mut arriving: Option<&mut [u8]> = None;
        loop {
            let [asking, filling] = &self.0;
            let asked = next();
            if let Some((from, chunk)) = &asked {
                // SAFETY: the chunk fits, and the buffer is read only after the event.
                unsafe { current.download(asking.memory.start(), *from, chunk.len())? };
                asking.idle.record(current)?;
            }
            if let Some(chunk) = arriving {
                filling.idle.wait()?;
                // SAFETY: the last turn's copy of this many bytes has finished.
                unsafe {
                    filling.memory.start().copy_to_nonoverlapping(chunk.as_mut_ptr(), chunk.len())
                };
            }
            let Some((_, chunk)) = asked else { return Ok(()) };
            arriving = Some(chunk);
            self.0.swap(0, 1);
        }
    }
}
