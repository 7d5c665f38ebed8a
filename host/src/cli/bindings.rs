//! What this project's language bindings need beyond the public interface.

use crate::{Attrs, Device, Op, Reason, Report, Result, Tensor};

/// Runs an op on tensors and on numbers, which are fused into it and so cost no launch. Each number
/// has its position among all the inputs, in rising order, and the attributes of a `full`.
pub fn run_with_numbers(
    device: &Device,
    op: &'static Op,
    tensors: &[&Tensor],
    numbers: &[(usize, Attrs)],
    attrs: &Attrs,
) -> Result<Vec<Tensor>> {
    device.run_with_numbers(op, tensors, numbers, attrs)
}

/// The text of `registry-host list`, without colour.
pub fn listing(report: &Report) -> String {
    super::list::render(report, false)
}

/// Whether something that is installed is broken, as opposed to absent, masked or unwanted.
pub fn is_fault(reason: &Reason) -> bool {
    registry_discovery::faults::is_fault(reason)
}
