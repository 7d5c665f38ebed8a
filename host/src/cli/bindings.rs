//! What this project's language bindings need beyond the public interface.

use crate::{Reason, Report};

/// The text of `registry-host list`, without colour.
pub fn listing(report: &Report) -> String {
    report.to_string()
}

/// Whether something that is installed is broken, as opposed to absent, masked or unwanted.
pub fn is_fault(reason: &Reason) -> bool {
    registry_discovery::faults::is_fault(reason)
}
