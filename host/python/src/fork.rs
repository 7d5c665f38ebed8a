//! Keeps threads from asking for the GIL during a fork, where that would hang it.
//!
//! A fork holds the GIL while it waits for the kernels that are running, so none of those may be
//! waiting for the GIL then. And a thread that Python did not start locks the list of thread states
//! when it asks, which a child of Python 3.11 or older would wait on for ever.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use pyo3::prelude::*;

/// How many forks are under way, and how many [`Pass`]es there are.
static FORKS: AtomicU32 = AtomicU32::new(0);
static PASSES: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// A thread that forks under a pass, in a signal handler, can't wait for that one.
    static OWN_PASSES: Cell<u32> = const { Cell::new(0) };
}

/// Leave to ask for the GIL. A fork waits for it without the GIL.
pub struct Pass(PhantomData<*const ()>);

impl Pass {
    /// `None` while a fork is under way.
    pub fn try_take() -> Option<Self> {
        OWN_PASSES.set(OWN_PASSES.get() + 1);
        PASSES.fetch_add(1, SeqCst);
        let pass = Self(PhantomData);
        (FORKS.load(SeqCst) == 0).then_some(pass)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        PASSES.fetch_sub(1, SeqCst);
        OWN_PASSES.set(OWN_PASSES.get() - 1);
    }
}

/// [`Python::attach`] for one of the host's threads. It waits for any fork that is under way.
pub fn attach<T>(call: impl FnOnce(Python<'_>) -> T) -> T {
    let pass = loop {
        match Pass::try_take() {
            Some(pass) => break pass,
            None => pause(),
        }
    };
    Python::attach(|py| {
        drop(pass);
        call(py)
    })
}

#[pyfunction]
pub fn before_fork(py: Python<'_>) {
    FORKS.fetch_add(1, SeqCst);
    while PASSES.load(SeqCst) > OWN_PASSES.get() {
        py.detach(pause);
    }
}

#[pyfunction]
pub fn after_fork() {
    FORKS.update(SeqCst, SeqCst, |forks| forks.saturating_sub(1));
}

/// In a forked child, the threads that were counted are gone.
pub fn forget_other_threads() {
    FORKS.store(0, SeqCst);
    PASSES.store(OWN_PASSES.get(), SeqCst);
}

fn pause() {
    std::thread::sleep(Duration::from_millis(1));
}
