//! A failed call.

/// A status code, as `absl::StatusCode` numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u32);

impl Code {
    pub const UNKNOWN: Self = Self(2);
    pub const INVALID_ARGUMENT: Self = Self(3);
    pub const PERMISSION_DENIED: Self = Self(7);
    pub const RESOURCE_EXHAUSTED: Self = Self(8);
    pub const UNIMPLEMENTED: Self = Self(12);
    pub const UNAVAILABLE: Self = Self(14);
    pub const DATA_LOSS: Self = Self(15);
}

/// What a library said when a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{entry} failed: {message}")]
pub struct Error {
    /// The entry of the table that was called.
    pub entry: &'static str,
    pub code: Code,
    pub message: String,
}

impl Error {
    /// Refuses a null handle from a call that claimed to succeed.
    pub(super) fn non_null<T>(entry: &'static str, handle: *mut T) -> Result<*mut T, Self> {
        if handle.is_null() {
            let message = "it reported success and gave nothing".into();
            return Err(Self { entry, code: Code::UNKNOWN, message });
        }
        Ok(handle)
    }
}
