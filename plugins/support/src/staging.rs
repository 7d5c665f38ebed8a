//! Large copies through staging memory.
//!
//! One thread copies memory several times more slowly than a GPU's bus carries it. So a transfer is
//! cut into chunks, which several threads take in turn. A *lane* is what one thread copies through,
//! such as its own pair of pinned buffers.

use std::sync::LazyLock;

use registry_core::DeviceError;
use registry_core::sync::Mutex;

/// The cores that this process may use.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// How many lanes suit a transfer of `bytes`, where a thread pays for its start once it has
/// `bytes_per_lane` to copy. It is at least 1, and at most `most` and the number of cores.
pub fn lane_count(bytes: usize, bytes_per_lane: usize, most: usize) -> usize {
    match (bytes / bytes_per_lane).min(most) {
        0 | 1 => 1,
        lanes => lanes.min(cores()),
    }
}

/// Calls `copy` for each of `lanes` at once, with an iterator over the chunks that no other lane
/// has taken. There is at least one lane, and the first runs on the calling thread.
///
/// It returns once every lane has, with an error if any had one.
pub fn copy_in_lanes<Lane: Send, Chunk>(
    lanes: impl IntoIterator<Item = Lane>,
    mut chunks: impl Iterator<Item = Chunk> + Send,
    copy: impl Fn(Lane, &mut dyn Iterator<Item = Chunk>) -> Result<(), DeviceError> + Sync,
) -> Result<(), DeviceError> {
    let mut lanes = lanes.into_iter().peekable();
    let own = lanes.next().expect("a transfer has a lane");
    if lanes.peek().is_none() {
        return copy(own, &mut chunks);
    }
    let chunks = Mutex::new(chunks.fuse());
    let work = &|lane| copy(lane, &mut std::iter::from_fn(|| chunks.lock().next()));
    std::thread::scope(|scope| {
        // The chunks of a thread that can't be started go to the others.
        let start = |lane| {
            let thread = std::thread::Builder::new().name("registry-copy".into());
            thread.spawn_scoped(scope, move || work(lane)).ok()
        };
        let others: Vec<_> = lanes.filter_map(start).collect();
        work(own)?;
        others.into_iter().try_for_each(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

/// Starts each chunk before it finishes the one before, so that the device fills one staging buffer
/// while the host empties another. No more than two chunks are ever unfinished.
pub fn double_buffered<Chunk, Started>(
    chunks: impl Iterator<Item = Chunk>,
    mut start: impl FnMut(Chunk) -> Result<Started, DeviceError>,
    mut finish: impl FnMut(Started) -> Result<(), DeviceError>,
) -> Result<(), DeviceError> {
    let mut latest = None;
    for chunk in chunks {
        if let Some(earlier) = latest.replace(start(chunk)?) {
            finish(earlier)?;
        }
    }
    latest.map_or(Ok(()), finish)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn every_chunk_is_copied_with_any_number_of_lanes() {
        let from: Vec<u32> = (0..10_007).collect();
        for lanes in [1, 2, 7] {
            let mut to = vec![0; from.len()];
            let chunks = to.chunks_mut(100).zip(from.chunks(100));
            let copied = copy_in_lanes(0..lanes, chunks, |_, chunks| {
                chunks.for_each(|(to, from)| to.copy_from_slice(from));
                Ok(())
            });
            assert_eq!((copied, &to), (Ok(()), &from));
        }
    }

    #[test]
    fn the_error_of_any_lane_is_reported() {
        let lost = DeviceError::Lost("unplugged".into());
        for failing in 0..3 {
            let copy = |lane, _: &mut dyn Iterator<Item = u8>| {
                if lane == failing { Err(lost.clone()) } else { Ok(()) }
            };
            assert_eq!(copy_in_lanes(0..3, 0..9, copy), Err(lost.clone()));
        }
    }

    #[test]
    fn a_chunk_starts_before_the_one_before_it_finishes() {
        let log = RefCell::new(String::new());
        let start = |chunk: char| {
            log.borrow_mut().push(chunk);
            Ok(chunk.to_ascii_uppercase())
        };
        let finish = |chunk| {
            log.borrow_mut().push(chunk);
            Ok(())
        };
        double_buffered("abc".chars(), start, finish).unwrap();
        assert_eq!(log.into_inner(), "abAcBC");
    }
}
