//! Reads and writes at any byte, although wgpu copies only whole words.
//!
//! Large transfers go a chunk at a time through reused staging buffers, so that the host's copy of
//! one chunk overlaps the device's copy of another, and no second whole copy exists.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use registry_core::DeviceError;
use registry_core::ext::Pooled;
use registry_shaders::{Binding, Launch, ParamSpace, Resource, Source};
use wgpu::MapMode;

use super::pipeline::Author;
use super::staging::{Shelf, Staging};
use super::{WgpuBuffer, WgpuDevice};

const WORD: usize = 4;
const SMALL_BYTES: usize = 64 << 10;
const CHUNK_BYTES: usize = 4 << 20;
/// One core can't fill a PCIe link, so a large transfer is split among threads.
const MAX_LANES: usize = 8;
const MIN_LANE_BYTES: usize = 2 * CHUNK_BYTES;

/// Replaces some bytes of one word, in queue order.
static MERGE: LazyLock<Arc<Source>> = LazyLock::new(|| {
    Arc::new(Source {
        label: "merge_bytes".into(),
        wgsl: include_str!("merge.wgsl").into(),
        writable: vec![true],
        params: ParamSpace::Uniform,
    })
});

pub struct Shelves {
    uploads: Shelf,
    downloads: Shelf,
    small_downloads: Shelf,
}

impl Shelves {
    pub fn new() -> Self {
        Self {
            uploads: Shelf::new(MapMode::Write, CHUNK_BYTES),
            downloads: Shelf::new(MapMode::Read, CHUNK_BYTES + 2 * WORD),
            small_downloads: Shelf::new(MapMode::Read, SMALL_BYTES),
        }
    }

    pub fn clear(&self) {
        self.uploads.clear();
        self.downloads.clear();
        self.small_downloads.clear();
    }
}

/// A chunk that the device has been asked to copy out.
struct Download<'a> {
    shelf: &'a Shelf,
    staging: Staging,
    /// Bytes copied, and how many of them come before the wanted ones.
    bytes: usize,
    skip: usize,
    into: &'a mut [u8],
}

impl WgpuDevice {
    /// A staging buffer. On shared memory the pool's cache may be what leaves no room for one.
    fn staging(&self, shelf: &Shelf) -> Result<Staging, DeviceError> {
        match shelf.take(&self.gpu) {
            Err(DeviceError::OutOfMemory { .. }) => {
                self.trim().and_then(|()| shelf.take(&self.gpu))
            }
            taken => taken,
        }
    }

    pub(super) fn upload(
        &self,
        buffer: &WgpuBuffer,
        offset: usize,
        data: &[u8],
    ) -> Result<(), DeviceError> {
        let (head, rest) = data.split_at((offset.next_multiple_of(WORD) - offset).min(data.len()));
        let (words, tail) = rest.split_at(rest.len() / WORD * WORD);
        let start = offset + head.len();
        self.write_part_of_word(buffer, offset, head)?;
        self.write_part_of_word(buffer, start + words.len(), tail)?;
        if words.len() <= SMALL_BYTES {
            return self.write_small(buffer, start, words);
        }
        let share = lane_bytes(words.len());
        side_by_side(words.chunks(share).enumerate(), |(lane, part)| {
            let offsets = (start + lane * share..).step_by(CHUNK_BYTES);
            let mut chunks = offsets.zip(part.chunks(CHUNK_BYTES));
            chunks.try_for_each(|(offset, chunk)| self.write_chunk(buffer, offset, chunk))
        })
    }

    fn write_small(
        &self,
        buffer: &WgpuBuffer,
        offset: usize,
        words: &[u8],
    ) -> Result<(), DeviceError> {
        if words.is_empty() {
            return Ok(());
        }
        self.enqueue(|queue| queue.write(buffer.block(), offset as u64, words))
    }

    fn write_chunk(
        &self,
        buffer: &WgpuBuffer,
        offset: usize,
        words: &[u8],
    ) -> Result<(), DeviceError> {
        let shelf = &self.shelves.uploads;
        let mut staging = self.staging(shelf)?;
        staging.fill(&self.gpu, words)?;
        let mut queue = self.queue.lock();
        queue.copy((&staging.raw, 0), (&buffer.block().raw, offset as u64), words.len() as u64);
        let ticket = queue.flush()?;
        drop(queue);
        staging.map(MapMode::Write, shelf.bytes, ticket);
        shelf.give_back(staging);
        Ok(())
    }

    fn write_part_of_word(
        &self,
        buffer: &WgpuBuffer,
        offset: usize,
        part: &[u8],
    ) -> Result<(), DeviceError> {
        if part.is_empty() {
            return Ok(());
        }
        let within = offset % WORD;
        let (mut bits, mut mask) = ([0; WORD], [0; WORD]);
        bits[within..][..part.len()].copy_from_slice(part);
        mask[within..][..part.len()].fill(0xff);
        if within == 0 && (offset + part.len()) as u64 == buffer.bytes() {
            // The rest of the word is padding.
            return self.write_small(buffer, offset, &bits);
        }
        let word = (offset - within) as u64;
        let before = word % self.target.binding_alignment;
        let binding = Binding {
            resource: Resource::Output(0),
            offset: word - before,
            size: before + WORD as u64,
        };
        let launch = Launch {
            source: Arc::clone(&MERGE),
            bindings: vec![binding],
            params: vec![
                before as u32 / WORD as u32,
                u32::from_ne_bytes(mask),
                u32::from_ne_bytes(bits),
            ],
            scalars: Vec::new(),
            workgroups: [1; 3],
            work: 1,
        };
        let stage = self.stage(launch, &Author::Planner)?;
        self.enqueue(|queue| queue.launch(&stage, &[], |_| Some(buffer)))
    }

    /// Fills `into`, which is not empty.
    pub(super) fn download(
        &self,
        buffer: &WgpuBuffer,
        offset: usize,
        into: &mut [u8],
    ) -> Result<(), DeviceError> {
        let share = lane_bytes(into.len());
        side_by_side(into.chunks_mut(share).enumerate(), |(lane, part)| {
            let offsets = (offset + lane * share..).step_by(CHUNK_BYTES);
            let mut ahead = None;
            for (offset, chunk) in offsets.zip(part.chunks_mut(CHUNK_BYTES)) {
                if let Some(earlier) = ahead.replace(self.start_download(buffer, offset, chunk)?) {
                    self.finish_download(earlier)?;
                }
            }
            ahead.map_or(Ok(()), |last| self.finish_download(last))
        })
    }

    fn start_download<'a>(
        &'a self,
        buffer: &WgpuBuffer,
        offset: usize,
        into: &'a mut [u8],
    ) -> Result<Download<'a>, DeviceError> {
        let skip = offset % WORD;
        let bytes = (skip + into.len()).next_multiple_of(WORD);
        let Shelves { downloads, small_downloads, .. } = &self.shelves;
        let shelf = if bytes <= small_downloads.bytes { small_downloads } else { downloads };
        let mut staging = self.staging(shelf)?;
        let mut queue = self.queue.lock();
        queue.copy((&buffer.block().raw, (offset - skip) as u64), (&staging.raw, 0), bytes as u64);
        let ticket = self.faults.drain(&self.gpu, &mut queue)?;
        drop(queue);
        staging.map(MapMode::Read, bytes, ticket);
        Ok(Download { shelf, staging, bytes, skip, into })
    }

    fn finish_download(&self, download: Download<'_>) -> Result<(), DeviceError> {
        let Download { shelf, mut staging, bytes, skip, into } = download;
        staging.read(&self.gpu, bytes, |data| into.copy_from_slice(&data[skip..][..into.len()]))?;
        shelf.give_back(staging);
        Ok(())
    }
}

/// How much of a transfer each thread takes: a whole number of chunks.
fn lane_bytes(bytes: usize) -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    let lanes = match bytes / MIN_LANE_BYTES {
        0 | 1 => 1,
        most => most.min(MAX_LANES).min(*CORES),
    };
    bytes.div_ceil(lanes).next_multiple_of(CHUNK_BYTES)
}

/// Does each job, on as many threads as there are jobs and the system will start.
fn side_by_side<J>(
    mut jobs: impl ExactSizeIterator<Item = J> + Send,
    run: impl Fn(J) -> Result<(), DeviceError> + Sync,
) -> Result<(), DeviceError> {
    let count = jobs.len();
    if count == 1 {
        return jobs.try_for_each(run);
    }
    let jobs = Mutex::new(jobs);
    let work = || std::iter::from_fn(|| jobs.lock().next()).try_for_each(&run);
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let threads: Vec<_> = (1..count).filter_map(spawn).collect();
        work()?;
        threads.into_iter().try_for_each(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}
