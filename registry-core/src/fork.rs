//! Telling a forked child from the process that it was copied from.
//!
//! A child has its parent's memory, but only the thread that called `fork`. Locks that other threads
//! held stay locked for ever, and a driver's state is unusable. So whatever depends on those records
//! its [`Process`], and a child neither uses nor drops it. What a child may go on using is locked
//! only under a [`Hold`], which a fork waits for.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

/// Grows in the child at each fork. Reading it costs far less than asking for the process id.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made, as opposed to a forked copy of it.
///
/// Keep one beside state that doesn't survive `fork`. Asking costs one load from memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// This process.
    pub fn current() -> Self {
        #[cfg(unix)]
        watch_forks();
        Self(FORKS.load(Relaxed))
    }

    /// Whether the caller is in this process, and not in a forked copy of it.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

#[cfg(unix)]
fn watch_forks() {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> std::ffi::c_int;
    }
    extern "C" fn before() {
        GATE.fetch_add(FORKING, Relaxed);
        while GATE.load(Acquire) % FORKING > own_share() {
            pause();
        }
    }
    extern "C" fn in_parent() {
        GATE.fetch_sub(FORKING, Relaxed);
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        GATE.store(own_share(), Relaxed);
    }
    /// What this thread adds to the gate's count. It can't wait for itself.
    fn own_share() -> u32 {
        (HOLDS.get() > 0).into()
    }
    // A `Once` could be caught half done by a fork. Registering twice does no harm.
    static WATCHING: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    if !WATCHING.load(Acquire) {
        // SAFETY: the child's handler only touches atomics and a plain thread-local, which is
        // allowed just after a fork.
        let status = unsafe { pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        WATCHING.store(status == 0, Release);
    }
}

/// How many threads have a [`Hold`], plus [`FORKING`] for each fork that is under way.
static GATE: AtomicU32 = AtomicU32::new(0);
/// More than the threads that a process can have.
const FORKING: u32 = 1 << 22;

thread_local! {
    /// How many holds this thread has. Only the outermost counts in [`GATE`].
    static HOLDS: Cell<u32> = const { Cell::new(0) };
}

/// Keeps other threads from forking, so that no child inherits the locks that are taken meanwhile.
///
/// A fork waits until every hold is dropped, and new ones wait for the fork. So take the hold before
/// the lock, and under it wait neither for a driver nor for the application's code.
#[must_use]
pub struct Hold(PhantomData<*const ()>);

impl Hold {
    /// Waits for any fork that is under way. Holds may nest.
    #[inline]
    pub fn take() -> Self {
        if HOLDS.replace(HOLDS.get() + 1) == 0 && GATE.fetch_add(1, Acquire) >= FORKING {
            wait_for_forks();
        }
        Self(PhantomData)
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        if HOLDS.replace(HOLDS.get() - 1) == 1 {
            GATE.fetch_sub(1, Release);
        }
    }
}

#[cold]
fn wait_for_forks() {
    loop {
        GATE.fetch_sub(1, Relaxed);
        while GATE.load(Relaxed) >= FORKING {
            pause();
        }
        if GATE.fetch_add(1, Acquire) < FORKING {
            return;
        }
    }
}

/// Both sides poll, since a lock or a condition variable would itself be inherited half changed.
fn pause() {
    std::thread::sleep(std::time::Duration::from_micros(100));
}

/// A value of which each process has its own, such as a lock and what it guards. A forked child
/// starts again from the default, and leaks its parent's.
pub struct PerProcess<T> {
    /// Null, or a box that is freed only when `self` is dropped.
    latest: AtomicPtr<(Process, T)>,
    owns: PhantomData<T>,
}

impl<T> PerProcess<T> {
    /// Makes no value until one is asked for.
    pub const fn new() -> Self {
        Self { latest: AtomicPtr::new(std::ptr::null_mut()), owns: PhantomData }
    }
}

impl<T: Default + Send + Sync> PerProcess<T> {
    /// This process's value.
    pub fn get(&self) -> &T {
        loop {
            let latest = self.latest.load(Acquire);
            // SAFETY: a published box lives at least as long as `self`.
            if let Some((process, value)) = unsafe { latest.as_ref() }
                && process.is_current()
            {
                return value;
            }
            let made = Box::into_raw(Box::new((Process::current(), T::default())));
            if self.latest.compare_exchange(latest, made, AcqRel, Acquire).is_err() {
                // SAFETY: another thread came first, so this box was never published.
                drop(unsafe { Box::from_raw(made) });
            }
        }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let latest = *self.latest.get_mut();
        // SAFETY: the pointer is null or a box of ours, which nothing borrows any more.
        unsafe {
            if latest.as_ref().is_some_and(|(process, _)| process.is_current()) {
                drop(Box::from_raw(latest));
            }
        }
    }
}
