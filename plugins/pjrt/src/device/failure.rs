//! What a library's errors mean for the device.

use registry_core::DeviceError;

use super::PjrtDevice;
use crate::api::{Code, Error};
use crate::hlo;

/// Errors of CUDA and HIP after which a context runs nothing more.
const STICKY: [&str; 9] = [
    "ILLEGAL_ADDRESS",
    "IllegalAddress",
    "illegal memory access",
    "ILLEGAL_INSTRUCTION",
    "MISALIGNED_ADDRESS",
    "LAUNCH_FAILED",
    "LAUNCH_TIMEOUT",
    "ECC_UNCORRECTABLE",
    "HARDWARE_STACK_ERROR",
];

/// The typed form of an error from work that was to make `bytes` of buffers.
pub fn classify(error: &Error, bytes: u64) -> DeviceError {
    let says = |words: &str| error.message.contains(words);
    if matches!(error.code, Code::UNAVAILABLE | Code::DATA_LOSS) || STICKY.into_iter().any(says) {
        DeviceError::Lost(error.to_string())
    } else if error.code == Code::RESOURCE_EXHAUSTED || says("Out of memory") {
        DeviceError::OutOfMemory {
            requested: bytes_named(&error.message).unwrap_or(bytes),
            free: None,
        }
    } else {
        DeviceError::Driver(error.to_string())
    }
}

/// The size in a message such as `Out of memory allocating 1024 bytes.`
fn bytes_named(message: &str) -> Option<u64> {
    message.split_once(" bytes")?.0.rsplit(' ').next()?.parse().ok()
}

impl PjrtDevice {
    /// The typed form of an error from a call. A loss is remembered.
    pub(super) fn failure(&self, error: &Error, bytes: usize) -> DeviceError {
        let failure = classify(error, bytes as u64);
        if let DeviceError::Lost(why) = &failure {
            self.progress.lose(why);
        }
        self.with_free_memory(failure)
    }

    pub(super) fn compile_failure(&self, error: Error) -> DeviceError {
        let rejection = hlo::compile_error(error.message.clone());
        // A log that blames a line quotes the source, whose words say nothing about the device.
        if matches!(rejection, DeviceError::Compile { line: Some(_), .. }) {
            return rejection;
        }
        match self.failure(&error, 0) {
            DeviceError::Driver(_) => rejection,
            other => other,
        }
    }

    pub(super) fn with_free_memory(&self, failure: DeviceError) -> DeviceError {
        match failure {
            DeviceError::OutOfMemory { requested, free: None } => {
                DeviceError::OutOfMemory { requested, free: self.device.memory_stats().free() }
            }
            other => other,
        }
    }
}
