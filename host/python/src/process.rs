//! What forking and exiting do to the objects that Python holds.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use pyo3::prelude::*;
use registry_host::Process;

use crate::{error, fork};

static EXITING: AtomicBool = AtomicBool::new(false);
/// Whether the latest wait was interrupted, so that its device may be stuck.
static GAVE_UP: AtomicBool = AtomicBool::new(false);
/// How many calls of [`before_exit`] are running.
static CALLS: AtomicU32 = AtomicU32::new(0);

/// Called in a forked child, where the threads that an exit would wait for are gone.
#[pyfunction]
pub fn forked() {
    CALLS.store(0, SeqCst);
    fork::forget_other_threads();
}

/// Called before the interpreter shuts down, which a thread of the host's would not survive in the
/// middle of Python code.
#[pyfunction]
pub fn exiting(py: Python<'_>) -> PyResult<()> {
    EXITING.store(true, SeqCst);
    while CALLS.load(SeqCst) > 0 {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
        py.check_signals()?;
    }
    Ok(())
}

pub fn is_exiting() -> bool {
    EXITING.load(SeqCst)
}

pub fn note_wait(gave_up: bool) {
    GAVE_UP.store(gave_up, SeqCst);
}

/// Runs `call`, which may take the GIL on one of the host's threads. An exit waits for it.
pub fn before_exit<T>(call: impl FnOnce() -> T) -> T {
    struct Running;

    impl Drop for Running {
        fn drop(&mut self) {
            CALLS.update(SeqCst, SeqCst, |calls| calls.saturating_sub(1));
        }
    }

    CALLS.fetch_add(1, SeqCst);
    let _running = Running;
    call()
}

/// As [`before_exit`], for a call that is left out once the exit has begun.
pub fn unless_exiting(call: impl FnOnce()) {
    before_exit(|| (!is_exiting()).then(call));
}

/// A value that belongs to the process that made it. A forked child lacks the threads and the
/// driver state that dropping it needs, and so leaks it.
pub struct Local<T> {
    value: Option<ManuallyDrop<T>>,
    process: Process,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(ManuallyDrop::new(value)), process: Process::current() }
    }

    pub fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    /// The value, unless it came through a fork. `what` names it in the error.
    pub fn get(&self, py: Python<'_>, what: &str) -> PyResult<&T> {
        if self.is_inherited() { Err(error::inherited(py, what)) } else { Ok(self) }
    }

    fn take(&mut self) -> Option<T> {
        // Closing a device waits for its work, which the user has just declined to do.
        let leak = self.is_inherited() || (is_exiting() && GAVE_UP.load(SeqCst));
        self.value.take().filter(|_| !leak).map(ManuallyDrop::into_inner)
    }
}

impl<T> Deref for Local<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is taken only while it is dropped")
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        drop(self.take());
    }
}

/// A [`Local`] in a Python object. Dropping it can wait for a device, so that releases the GIL.
pub struct Held<T: Send>(Local<T>);

impl<T: Send> Held<T> {
    pub fn new(value: T) -> Self {
        Self(Local::new(value))
    }
}

impl<T: Send> Deref for Held<T> {
    type Target = Local<T>;

    fn deref(&self) -> &Local<T> {
        &self.0
    }
}

impl<T: Send> Drop for Held<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        Python::try_attach(|py| py.detach(|| drop(value)));
    }
}
