//! The caller's pointers, checked as far as they can be, and the memory that is handed to it.
//!
//! # Safety
//!
//! Each function here takes a pointer that is null, or valid as its type says for as long as the
//! result is used. `name` is the parameter's name in the header.

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

use crate::error::{Failure, Result, guard};

/// `pointer`, unless it can't be the start of `len` items.
fn checked<T>(name: &str, pointer: *const T, len: usize) -> Result<*mut T> {
    let problem = if len == 0 {
        return Ok(NonNull::dangling().as_ptr());
    } else if pointer.is_null() {
        "is NULL".to_owned()
    } else if !pointer.is_aligned() {
        "is not aligned".to_owned()
    } else if len > isize::MAX as usize / size_of::<T>() {
        format!("can't have a length of {len}")
    } else {
        return Ok(pointer.cast_mut());
    };
    Err(Failure::argument(format!("`{name}` {problem}")))
}

pub(crate) unsafe fn one<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: see the module's rule.
    Ok(unsafe { &*checked(name, pointer, 1)? })
}

pub(crate) unsafe fn one_mut<'a, T>(name: &str, pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: see the module's rule.
    Ok(unsafe { &mut *checked(name, pointer, 1)? })
}

pub(crate) unsafe fn array<'a, T>(name: &str, start: *const T, len: usize) -> Result<&'a [T]> {
    // SAFETY: see the module's rule.
    Ok(unsafe { std::slice::from_raw_parts(checked(name, start, len)?, len) })
}

pub(crate) unsafe fn array_mut<'a, T>(
    name: &str,
    start: *mut T,
    len: usize,
) -> Result<&'a mut [T]> {
    // SAFETY: see the module's rule.
    Ok(unsafe { std::slice::from_raw_parts_mut(checked(name, start, len)?, len) })
}

/// The place for a result, which holds `empty` until the call has succeeded.
pub(crate) unsafe fn out<'a, T: Copy>(name: &str, place: *mut T, empty: T) -> Result<&'a mut T> {
    let place = checked(name, place, 1)?;
    // SAFETY: see the module's rule. It is initialised before it is borrowed.
    unsafe {
        place.write(empty);
        Ok(&mut *place)
    }
}

pub(crate) unsafe fn text<'a>(name: &str, start: *const c_char) -> Result<&'a str> {
    // SAFETY: see the module's rule.
    let text = unsafe { CStr::from_ptr(checked(name, start, 1)?) };
    text.to_str().map_err(|_| Failure::argument(format!("`{name}` is not UTF-8: {text:?}")))
}

/// The texts of a list that ends in null, or is null.
pub(crate) unsafe fn texts<'a>(name: &str, list: *const *const c_char) -> Result<Vec<&'a str>> {
    let mut texts = Vec::new();
    // SAFETY: see the module's rule. Nothing past the null item is read.
    unsafe {
        while !list.is_null() && !one(name, list.add(texts.len()))?.is_null() {
            texts.push(text(name, *list.add(texts.len()))?);
        }
    }
    Ok(texts)
}

pub(crate) fn handle<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// Drops what [`handle`] made, which is not used again.
pub(crate) unsafe fn free<T>(handle: *mut T) {
    guard(|| {
        // SAFETY: see the module's rule.
        drop(NonNull::new(handle).map(|handle| unsafe { Box::from_raw(handle.as_ptr()) }));
        Ok(())
    });
}
