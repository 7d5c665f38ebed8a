//! A list of names that a handle lends to the caller.

use std::ffi::{CString, c_char};
use std::ptr::null;

use crate::error::{c_string, guard, rh_status};
use crate::pointer::{one, out};

/// C strings, and their owners.
pub(crate) struct Names {
    pointers: Vec<*const c_char>,
    _texts: Vec<CString>,
}

impl Names {
    pub(crate) fn of<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        let texts: Vec<CString> = names.map(|name| c_string(name)).collect();
        Self { pointers: texts.iter().map(|text| text.as_ptr()).collect(), _texts: texts }
    }
}

/// Gives one of the lists of `owner`, which is the parameter `parameter`.
///
/// # Safety
///
/// The crate's contract holds for the three pointers.
pub(crate) unsafe fn lend<T>(
    (parameter, owner): (&str, *const T),
    names: *mut *const *const c_char,
    count: *mut usize,
    which: fn(&T) -> &Names,
) -> rh_status {
    guard(|| {
        // SAFETY: as the caller promises.
        let (names, count, owner) = unsafe {
            (out("names", names, null())?, out("count", count, 0)?, one(parameter, owner)?)
        };
        (*names, *count) = (which(owner).pointers.as_ptr(), which(owner).pointers.len());
        Ok(())
    })
}
