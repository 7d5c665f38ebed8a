//! Telling a forked child from the process that it was copied from.
//!
//! A child has its parent's memory, but only the thread that called `fork`. Locks that other threads
//! held stay locked for ever, and a driver's state is unusable. So whatever depends on those records
//! its [`Process`], and a child neither uses nor drops it.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

/// Grows in the child at each fork. Reading it costs far less than asking for the process id.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// This process.
    pub fn current() -> Self {
        #[cfg(unix)]
        count_forks();
        Self(FORKS.load(Relaxed))
    }

    /// Whether the caller is in this process, and not in a forked copy of it.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

#[cfg(unix)]
fn count_forks() {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> std::ffi::c_int;
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // A `Once` could be caught half done by a fork. Registering twice does no harm.
    static COUNTING: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    if !COUNTING.load(Acquire) {
        // SAFETY: the handler only touches an atomic, which is allowed just after a fork.
        COUNTING.store(unsafe { pthread_atfork(None, None, Some(in_child)) } == 0, Release);
    }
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
