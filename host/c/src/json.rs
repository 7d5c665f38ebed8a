//! JSON text that the caller owns.

use std::ffi::{CString, c_char};

use crate::error::{Failure, Result, c_string};

pub(crate) fn owned(json: serde_json::Result<String>) -> Result<*mut c_char> {
    let json = json.map_err(|error| Failure::internal(&error.to_string()))?;
    Ok(c_string(&json).into_raw())
}

/// Frees JSON or other text that another function gave, whose length must be unchanged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rh_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: it came from `owned`, and is not used again.
        drop(unsafe { CString::from_raw(string) });
    }
}
