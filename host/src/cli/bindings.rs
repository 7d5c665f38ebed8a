//! What this project's language bindings share with the command, so that they say the same.

use crate::{Reason, Report};

/// The text of `registry-host list`, without colour.
pub fn listing(report: &Report) -> String {
    super::list::render(report, false)
}

/// Whether something that is installed is broken, as opposed to absent, masked or unwanted.
pub fn is_fault(reason: &Reason) -> bool {
    crate::discovery::faults::is_fault(reason)
}

/// Sends the log records that `REGISTRY_HOST_LOG` asks for to standard error.
pub fn log_to_stderr() {
    super::logging::start();
}
