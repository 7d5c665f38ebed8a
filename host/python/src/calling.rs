//! Calling Python code from a method.
//!
//! Before 3.14, an exiting Python ends a daemon thread with `pthread_exit`, wherever it next asks for
//! the GIL. That would unwind our frames, whose destructors need the GIL. So such a thread stops
//! here for good, as it does in later versions.

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

type Call = unsafe extern "C" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;
type UnwindingCall =
    unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;

struct StopThread;

impl Drop for StopThread {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

/// `function(*args, **keywords)`.
pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    args: impl IntoPyObject<'py, Target = PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = function.py();
    let args = pyo3::IntoPyObjectExt::into_bound_py_any(args, py)?;
    let keywords = keywords.map_or(std::ptr::null_mut(), Bound::as_ptr);
    let guard = StopThread;
    // SAFETY: the two types differ only in that one may unwind, which `black_box` keeps the compiler
    // from ruling out. The arguments are a tuple and a dict or null, and the result is ours.
    unsafe {
        let call = std::mem::transmute::<Call, UnwindingCall>(ffi::PyObject_Call);
        let result = std::hint::black_box(call)(function.as_ptr(), args.as_ptr(), keywords);
        std::mem::forget(guard);
        Bound::from_owned_ptr_or_err(py, result)
    }
}

/// A function or class of the package's Python half, such as `("_arrays", "packed")`.
pub fn python_half<'py>(py: Python<'py>, module: &str, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import(format!("registry_host.{module}"))?.getattr(name)
}

/// Calls such a function.
pub fn call_half<'py>(
    py: Python<'py>,
    module: &str,
    name: &str,
    args: impl IntoPyObject<'py, Target = PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    call(&python_half(py, module, name)?, args, None)
}
