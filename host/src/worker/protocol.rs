//! What the host and a worker say to each other.
//!
//! Each side first sends a [`Hello`] and checks the other's. The host's [`Request`] follows, and
//! decides what the rest of the conversation is. [`LogRecord`]s may come between any two replies.

use registry_core::{Driver, HostConfig};
use serde::{Deserialize, Serialize};

use crate::discovery::route::Route;
use crate::plugins::Origin;

/// The version of this conversation.
pub(super) const VERSION: u32 = 1;
/// The only argument of a worker.
pub(super) const ARGUMENT: &str = "--registry-host-worker";
/// Set in a worker, so that a program which ignores the argument doesn't start workers for ever.
pub(super) const MARK: &str = "REGISTRY_HOST_IN_WORKER";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) protocol: u32,
    /// The most detailed log level that the sender wants, as a `log::LevelFilter`.
    #[serde(default)]
    pub(super) log_level: usize,
}

/// A worker's job.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Request {
    /// Replies with a `Result<Vec<Driver>, Reason>`, then as `Discover` for the driver that is
    /// [`probed_at_once`], if there is one.
    Drivers { origin: Origin, config: HostConfig },
    /// Replies with a `Result<Vec<BackendEntry>, Reason>`.
    Discover { origin: Origin, config: HostConfig, driver: Driver },
    /// Opens the device and hosts it, as [`crate::isolated`] says.
    Open { route: Box<Route>, memory_limit: Option<u64>, threads: Option<usize> },
    /// Answers each `null` that follows with a `Result<Option<Metrics>, Reason>`, which is `None` if
    /// the backend has no figures.
    Sample { route: Box<Route> },
    /// Opens the device, and replies with a `Proof`.
    #[cfg(feature = "cli")]
    Prove { entry: Box<registry_core::BackendEntry>, route: Box<Route> },
}

/// The driver that needs no second process: the only one, if it wants no variables set.
pub(crate) fn probed_at_once(drivers: &[Driver]) -> Option<&Driver> {
    match drivers {
        [only] if only.env.is_empty() => Some(only),
        _ => None,
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct LogRecord {
    /// As a `log::Level`.
    pub(super) level: usize,
    pub(super) target: String,
    pub(super) message: String,
}
