//! Answers the op `wgsl_parameters`, by which the host learns the types of a kernel's scalars.

use naga::ScalarKind;
use registry_core::{DType, DeviceError, OpSpec, OperandSpec, Prepared};
use registry_wgsl::{Field, with_shader};

use crate::Target;
use crate::custom::{entry_name, source_text};

/// The answer to `op` if it is `wgsl_parameters`, with the kernel that `idle` makes, which is never run.
///
/// There is an output for each scalar of the kernel's one `var<uniform>` or `var<immediate>`.
pub fn declared_parameters<K>(
    op: &OpSpec,
    target: &Target,
    idle: impl FnOnce() -> K,
) -> Result<Option<Prepared<K>>, DeviceError> {
    if op.name != "wgsl_parameters" {
        return Ok(None);
    }
    op.only_attrs(&["entry"])?;
    let fields = with_shader(
        source_text(op)?,
        entry_name(op)?,
        target.capabilities(),
        |shader| match shader.parameter_variables().collect::<Vec<_>>()[..] {
            [only] => shader.parameters(only).map(|parameters| parameters.fields),
            _ => Ok(Vec::new()),
        },
    )??;
    let mut answer = Prepared::new(idle());
    answer.outputs = fields.into_iter().map(operand).collect();
    Ok(Some(answer))
}

fn operand(field: Field) -> OperandSpec {
    let (dtype, shape): (DType, &[usize]) = match (field.kind, field.bytes) {
        (ScalarKind::Float, 2) => (DType::F16, &[]),
        (ScalarKind::Float, 4) => (DType::F32, &[]),
        (ScalarKind::Float, _) => (DType::F64, &[]),
        (ScalarKind::Sint, 4) => (DType::I32, &[]),
        (ScalarKind::Sint, _) => (DType::I64, &[]),
        (_, 4) => (DType::U32, &[]),
        _ => (DType::U32, &[2]),
    };
    let mut spec = OperandSpec::contiguous(dtype, shape);
    (spec.offset, spec.name) = (field.offset / dtype.size(), Some(field.name.into()));
    spec
}
