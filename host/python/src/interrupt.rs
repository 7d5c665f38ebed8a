//! Ctrl-C for a WGSL kernel on the cpu backend, which runs on its caller's thread.
//!
//! The backend asks now and then whether to stop. The answer is yes if one of Python's signal handlers
//! raises, and the call that ran the kernel then raises the same.

use std::cell::Cell;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::fork::Pass;

/// How often Python's signal handlers get to run.
pub const GLANCE: Duration = Duration::from_millis(50);

thread_local! {
    static LATEST: Cell<Option<Instant>> = const { Cell::new(None) };
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
    static IS_GLANCING: Cell<bool> = const { Cell::new(false) };
}

pub fn install() {
    registry_core::interrupt::set_check(is_requested);
}

fn is_requested() -> bool {
    if LATEST.get().is_some_and(|latest| latest.elapsed() < GLANCE) || IS_GLANCING.replace(true) {
        return false;
    }
    let glance = |_pass| Python::try_attach(|py| py.check_signals().err()).flatten();
    let raised = Pass::try_take().and_then(glance);
    IS_GLANCING.set(false);
    LATEST.set(Some(Instant::now()));
    raised.map(|raised| RAISED.set(Some(raised))).is_some()
}

/// What the handler raised that stopped this thread's kernel.
pub fn raised() -> PyErr {
    RAISED.take().unwrap_or_else(|| PyKeyboardInterrupt::new_err(()))
}
