//! A failed call of the driver.

use std::fmt;

/// The values of `CUresult` that get handling of their own.
pub mod code {
    pub const INVALID_VALUE: i32 = 1;
    pub const OUT_OF_MEMORY: i32 = 2;
    pub const NOT_INITIALIZED: i32 = 3;
    pub const STUB_LIBRARY: i32 = 34;
    pub const DEVICE_UNAVAILABLE: i32 = 46;
    pub const NO_DEVICE: i32 = 100;
    pub const INVALID_DEVICE: i32 = 101;
    pub const CONTEXT_ALREADY_IN_USE: i32 = 216;
    pub const JIT_COMPILER_NOT_FOUND: i32 = 221;
    pub const UNSUPPORTED_PTX_VERSION: i32 = 222;
    pub const JIT_COMPILATION_DISABLED: i32 = 223;
    pub const NOT_FOUND: i32 = 500;
    pub const NOT_READY: i32 = 600;
    pub const SYSTEM_NOT_READY: i32 = 802;
    pub const SYSTEM_DRIVER_MISMATCH: i32 = 803;
    pub const COMPAT_NOT_SUPPORTED: i32 = 804;
    pub const CAPTURE_IMPLICIT: i32 = 906;
    pub const UNKNOWN: i32 = 999;
}

/// Which call failed, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub call: &'static str,
    pub code: i32,
    /// The driver's name for the code, if it has one.
    pub name: Option<String>,
}

impl Error {
    /// Whether the context can do no more work.
    pub fn is_sticky(&self) -> bool {
        // The driver shut down; uncorrectable ECC and NVLink errors; a contained error; an illegal
        // address; the watchdog; a destroyed context; an assertion; traps in a kernel; leaked
        // tensor memory; a terminated MPS client; an external device's error; and an unknown one.
        matches!(
            self.code,
            4 | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911 | 999
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed with error {}", self.call, self.code)?;
        self.name.as_ref().map_or(Ok(()), |name| write!(f, " ({name})"))
    }
}
