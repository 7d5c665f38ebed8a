//! What a worker that hosts a device says to the application, as JSON.

use std::path::PathBuf;

use registry_core::{DeviceError, OperandSpec};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The ticket of a command that wants no reply, and of a loss that no command asked about.
pub(super) const NO_TICKET: u64 = 0;

/// The answer to `Request::Open`.
#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    /// The names of the device's extensions.
    pub extensions: Vec<String>,
    /// Where the application can open the shared memory.
    pub memory: PathBuf,
}

/// What came of a command.
pub(super) type Outcome = Result<Value, DeviceError>;

#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    pub ticket: u64,
    pub outcome: Outcome,
}

/// The answer to `Command::Prepare`.
#[derive(Serialize, Deserialize)]
pub(super) struct KernelInfo {
    pub outputs: Vec<OperandSpec>,
    pub any_layout: bool,
}
