//! Threads that stay ready between the steps of a graph, and sleep when there is no more work.
//!
//! A step of a small model takes less time than waking a thread, so a thread that has finished polls
//! for the next task. It yields its processor while it does, so that it starves nobody. The caller
//! waits only for the threads that have joined a task, and never for one that is asleep or descheduled.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use registry_core::fork::Process;

/// How long a thread polls before it starts to yield, and before it sleeps.
const SPIN: Duration = Duration::from_micros(20);
const STAY_AWAKE: Duration = Duration::from_micros(500);
/// How long a caller sleeps at a time while another thread finishes a long share.
const NAP: Duration = Duration::from_micros(50);

type Task<'a> = &'a (dyn Fn() + Sync);

/// Keeps what is written often out of the cache line that every thread polls.
#[derive(Default)]
#[repr(align(128))]
struct Line<T>(T);

#[derive(Default)]
struct Shared {
    /// It goes up when a task opens and when it closes, so it is odd while one may be joined.
    epoch: Line<AtomicUsize>,
    /// The threads that are in the task, or are finding out whether it is still open.
    inside: Line<AtomicUsize>,
    task: AtomicPtr<Task<'static>>,
    is_taken: AtomicBool,
    is_closing: AtomicBool,
    sleepers: AtomicUsize,
    /// What a thread panicked with. Sleepers also wait on this lock.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    alarm: Condvar,
}

pub struct ThreadPool {
    shared: Arc<Shared>,
    threads: usize,
    process: Process,
}

/// Polls until `is_ready`, and says whether that came in time.
fn poll(is_ready: impl Fn() -> bool) -> bool {
    let mut since = None;
    loop {
        for _ in 0..32 {
            if is_ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        match since.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > STAY_AWAKE => return false,
            waited if waited > SPIN => std::thread::yield_now(),
            _ => {}
        }
    }
}

impl ThreadPool {
    /// Starts as many of `wanted` threads as the system allows.
    pub fn new(wanted: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let start = |index: &usize| {
            let shared = Arc::clone(&shared);
            let builder = std::thread::Builder::new().name(format!("registry-cpu-{index}"));
            let started = builder.spawn(move || shared.serve());
            started
                .inspect_err(|error| log::warn!("computing on {} threads: {error}", index + 1))
                .is_ok()
        };
        let threads = (0..wanted).take_while(start).count();
        Self { shared, threads, process: Process::current() }
    }

    /// A forked child has none of the threads.
    pub fn is_usable(&self) -> bool {
        self.threads > 0 && self.process.is_current()
    }

    pub fn is_awake(&self) -> bool {
        self.shared.sleepers.load(Relaxed) < self.threads
    }

    /// Runs `task` on this thread and on any that join in time, of which it wakes up to `helpers`.
    /// If the pool has another caller, it returns `false` and does nothing.
    pub fn try_run(&self, helpers: usize, task: Task<'_>) -> bool {
        let shared = &*self.shared;
        if shared.is_taken.swap(true, Acquire) {
            return false;
        }
        shared.task.store(std::ptr::from_ref(&task).cast_mut().cast(), Relaxed);
        shared.epoch.0.fetch_add(1, SeqCst);
        let sleepers = shared.sleepers.load(SeqCst);
        let lacking = helpers.min(self.threads).saturating_sub(self.threads - sleepers);
        if lacking > 0 {
            drop(shared.lock());
            match lacking == sleepers {
                true => shared.alarm.notify_all(),
                false => (0..lacking).for_each(|_| shared.alarm.notify_one()),
            }
        }
        let outcome = catch_unwind(AssertUnwindSafe(task));
        shared.epoch.0.fetch_add(1, SeqCst);
        let is_empty = || shared.inside.0.load(SeqCst) == 0;
        if !poll(is_empty) {
            while !is_empty() {
                std::thread::sleep(NAP);
            }
        }
        let panic = outcome.err().or(shared.lock().take());
        shared.is_taken.store(false, Release);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
        true
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Option<Box<dyn Any + Send>>> {
        self.panic.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) {
        let mut seen = 0;
        loop {
            let has_news = || self.epoch.0.load(SeqCst) != seen || self.is_closing.load(Relaxed);
            if !poll(has_news) {
                let guard = self.lock();
                self.sleepers.fetch_add(1, SeqCst);
                drop(self.alarm.wait_while(guard, |_| !has_news()));
                self.sleepers.fetch_sub(1, SeqCst);
            }
            if self.is_closing.load(Relaxed) {
                return;
            }
            seen = self.epoch.0.load(SeqCst);
            if seen % 2 == 1 {
                self.join(seen);
            }
        }
    }

    fn join(&self, epoch: usize) {
        self.inside.0.fetch_add(1, SeqCst);
        if self.epoch.0.load(SeqCst) == epoch {
            // SAFETY: the task was still open after this thread was counted. So its caller, which
            // closes it before it reads the count, keeps it alive until the count goes down.
            let task = unsafe { *self.task.load(Relaxed) };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(task)) {
                *self.lock() = Some(panic);
            }
        }
        self.inside.0.fetch_sub(1, SeqCst);
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        // In a forked child, the lock may be held by a thread that isn't there.
        if self.process.is_current() {
            self.shared.is_closing.store(true, Relaxed);
            drop(self.shared.lock());
            self.shared.alarm.notify_all();
        }
    }
}
