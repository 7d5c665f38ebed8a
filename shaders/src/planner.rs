//! Routes an op to the code that plans it.

use registry_core::{DeviceError, OpSpec};

use crate::schedule::Schedule;
use crate::{Plan, Target, primitives};

type Planner = fn(&mut Schedule<'_>, &OpSpec) -> Result<(), DeviceError>;

/// The ops that are claimed by name.
const PLANNERS: &[(&str, Planner)] = &[
    ("map", primitives::plan),
    ("reduce", primitives::plan),
    ("gather", primitives::plan),
    ("update", primitives::plan),
];

/// The launches that carry out `op` on `target`, or [`DeviceError::Unsupported`].
///
/// The plan is tied to the layouts of `op`, but its sources are not.
pub fn plan(op: &OpSpec, target: &Target) -> Result<Plan, DeviceError> {
    let (_, planner) =
        PLANNERS.iter().find(|(name, _)| *name == op.name).ok_or_else(|| op.unclaimed())?;
    target.check()?;
    op.inputs.iter().chain(&op.outputs).try_for_each(|operand| target.require(operand.dtype))?;
    let mut schedule = Schedule::new(target);
    planner(&mut schedule, op)?;
    Ok(schedule.plan)
}
