//! An op of this backend's own: the running sum of `f32` values along the last axis.
//!
//! The host doesn't know it, so this module checks its operands and says what its output is.

use registry_core::{Attr, DType, DeviceError, OpSpec, Prepared};

use crate::buffer::{View, for_each_index, get, set};
use crate::device::Kernel;

pub fn name() -> String {
    format!("{}.cumsum", crate::KIND)
}

pub fn prepare(op: &OpSpec) -> Result<Prepared<Kernel>, DeviceError> {
    let invalid = |problem| Err(DeviceError::Invalid(format!("{}: {problem}", op.name)));
    op.only_attrs(&["exclusive"])?;
    let exclusive = match op.attrs.get("exclusive") {
        None => false,
        Some(&Attr::Bool(value)) => value,
        Some(_) => return invalid("`exclusive` must be true or false"),
    };
    match &op.inputs[..] {
        [x] if x.dtype == DType::F32 && !x.shape.is_empty() => {
            Ok(Prepared::new(Kernel::Cumsum { exclusive }).output(x.dtype, &x.shape))
        }
        _ => invalid("it takes one f32 tensor with at least one axis"),
    }
}

/// With `exclusive`, each sum leaves out its own element.
pub fn run(exclusive: bool, input: &View, output: &View) {
    let mut total = 0.0;
    for_each_index(input.shape(), |index| {
        let before = if index.last() == Some(&0) { 0.0 } else { total };
        total = before + f64::from(f32::from_bits(get(input, index) as u32));
        let sum = if exclusive { before } else { total };
        set(output, index, (sum as f32).to_bits().into());
    });
}
