//! Routes an op to the code that plans it.

use registry_core::{DeviceError, OpSpec};

use crate::{Plan, Target};

/// The launches that carry out `op` on `target`, or [`DeviceError::Unsupported`].
pub fn plan(op: &OpSpec, _target: &Target) -> Result<Plan, DeviceError> {
    Err(op.unclaimed())
}
