//! Sixteen threads open, compute on and drop devices that they share.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use registry_host::{Device, OpenOptions, Registry};
use registry_tests::processes::{children, eventually, holdings, status_bytes};

use crate::isolated;
use crate::work::{Random, step};

const THREADS: u64 = 16;
const ROUNDS: u64 = 6;
/// Drivers, caches and the allocator grow to their working size in these.
const WARMING_ROUNDS: usize = 2;
const TOLERATED_GROWTH: u64 = 16 << 20;

pub fn run(registry: &Registry, selectors: &[&str], seconds: f64) {
    // It is never dropped, so it shows whether a worker's memory is flat too.
    let lasting = registry.open_with(selectors[0], &isolated()).unwrap();
    let worker = lasting.worker_pid().unwrap();
    let (mut answers, mut opens, mut memory, mut held) = (0, 0, Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let end = Instant::now() + Duration::from_secs_f64(seconds / ROUNDS as f64);
        let shared = Shared { registry, selectors, lasting: &lasting, places: Default::default() };
        std::thread::scope(|scope| {
            let shared = &shared;
            let start = |index| scope.spawn(move || shared.use_until(end, round * THREADS + index));
            for thread in (0..THREADS).map(start).collect::<Vec<_>>() {
                let (more_answers, more_opens) = thread.join().unwrap();
                (answers, opens) = (answers + more_answers, opens + more_opens);
            }
        });
        drop(shared);
        lasting.trim().unwrap();
        eventually("the other workers were reaped", || children() == [worker]);
        #[cfg(target_env = "gnu")]
        // SAFETY: it has no preconditions.
        unsafe {
            libc::malloc_trim(0)
        };
        memory.push([std::process::id(), worker].map(|pid| status_bytes(pid, "RssAnon")));
        let [descriptors, _threads, mappings] = holdings();
        held.push((descriptors, mappings));
    }
    let mebibytes = |side: usize| memory.iter().map(|both| both[side] >> 20).collect::<Vec<_>>();
    println!(
        "{selectors:?}: {answers} right answers and {opens} opens; MiB after each round: {:?} in \
         the application, {:?} in a worker",
        mebibytes(0),
        mebibytes(1)
    );
    assert_eq!(held.last(), Some(&held[WARMING_ROUNDS]), "descriptors and mappings: {held:?}");
    for side in 0..2 {
        let (early, late) = memory.split_at(WARMING_ROUNDS + 1);
        let settled = early.iter().map(|both| both[side]).max().unwrap();
        let ended = late.iter().rev().take(2).map(|both| both[side]).min().unwrap();
        assert!(ended <= settled + TOLERATED_GROWTH, "memory grew");
    }
}

struct Shared<'a> {
    registry: &'a Registry,
    selectors: &'a [&'a str],
    lasting: &'a Device,
    places: [Mutex<Option<Device>>; 6],
}

impl Shared<'_> {
    /// Returns how many answers it checked, and how many devices it opened.
    fn use_until(&self, end: Instant, seed: u64) -> (usize, usize) {
        let (mut random, mut answers, mut opens) = (Random(seed), 0, 0);
        while answers == 0 || Instant::now() < end {
            let at = random.below(self.places.len());
            let open = || {
                opens += 1;
                let selector = self.selectors[at / 2 % self.selectors.len()];
                self.registry.open_with(selector, &OpenOptions::new().isolate(at % 2 == 1)).unwrap()
            };
            let device = self.places[at].lock().unwrap().get_or_insert_with(open).clone();
            // Whichever thread finishes with it last closes it.
            if random.below(6) == 0 {
                *self.places[at].lock().unwrap() = None;
            }
            step(&device, &mut random).unwrap();
            step(self.lasting, &mut random).unwrap();
            answers += 2;
        }
        (answers, opens)
    }
}
