//! Reads the op spec of a user's PTX kernel.

use std::sync::Arc;

use registry_core::{Attr, DeviceError, OpSpec};
use registry_shaders::{Resource, ScalarParam, Target};

use super::call::Param;
use crate::driver::Geometry;

/// The most threads along each axis of a block.
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];

/// One launch of PTX that needs no translation.
pub struct RawKernel {
    pub ptx: Arc<[u8]>,
    pub entry: String,
    pub geometry: Geometry,
    pub params: Vec<Param>,
}

fn invalid(message: impl std::fmt::Display) -> DeviceError {
    DeviceError::Invalid(format!("a ptx kernel {message}"))
}

impl RawKernel {
    pub fn of(op: &OpSpec, target: &Target, max_shared_bytes: u32) -> Result<Self, DeviceError> {
        op.only_attrs(&["entry", "workgroups", "workgroup_size", "shared_bytes", "scalar_sizes"])?;
        let ptx = op.attachment.clone().ok_or_else(|| invalid("needs its source"))?;
        let entry = match op.attrs.get("entry") {
            Some(Attr::Text(entry)) => entry.clone(),
            _ => return Err(invalid("needs `entry`, the name of its kernel")),
        };

        let grid = extents(op, "workgroups", target.max_workgroups)?;
        let block = extents(op, "workgroup_size", MAX_BLOCK)?;
        let (threads, most) = (block.iter().product::<u32>(), target.max_invocations);
        if threads > most {
            return Err(invalid(format!(
                "has at most {most} threads in a workgroup, not {threads}"
            )));
        }
        let shared_bytes = match integers(op, "shared_bytes")? {
            [] => 0,
            &[bytes] if (0..=max_shared_bytes.into()).contains(&bytes) => bytes as u32,
            other => {
                return Err(invalid(format!(
                    "has `shared_bytes` of 0 to {max_shared_bytes}, not {other:?}"
                )));
            }
        };

        let is_overwritten = |at| op.outputs.iter().any(|output| output.in_place == Some(at));
        let inputs = (0..op.inputs.len()).filter(|&at| !is_overwritten(at)).map(Resource::Input);
        let tensors = inputs.chain((0..op.outputs.len()).map(Resource::Output));
        let mut params: Vec<Param> =
            tensors.map(|resource| Param::Address { resource, offset: 0 }).collect();
        for (scalar, &size) in integers(op, "scalar_sizes")?.iter().enumerate() {
            if !matches!(size, 1 | 2 | 4 | 8) {
                return Err(invalid(format!("has scalars of 1, 2, 4 or 8 bytes, not {size}")));
            }
            let words = (size as usize).div_ceil(4);
            let scalars = (0..words).map(|word| ScalarParam { scalar, high: word == 1, word });
            params.push(Param::Words { words: vec![0; words], scalars: scalars.collect() });
        }
        Ok(Self { ptx, entry, geometry: Geometry { grid, block, shared_bytes }, params })
    }
}

/// The bytes that `op` gives each parameter of its `kernel`. A narrow scalar is held in a whole word,
/// of which the driver copies the start.
pub fn parameter_sizes(op: &OpSpec, kernel: &RawKernel) -> Result<Vec<usize>, DeviceError> {
    let scalars = integers(op, "scalar_sizes")?;
    let pointers = kernel.params[..kernel.params.len() - scalars.len()].iter().map(Param::bytes);
    Ok(pointers.chain(scalars.iter().map(|&size| size as usize)).collect())
}

fn integers<'a>(op: &'a OpSpec, name: &str) -> Result<&'a [i64], DeviceError> {
    match op.attrs.get(name) {
        None => Ok(&[]),
        Some(Attr::Ints(values)) => Ok(values),
        Some(Attr::Int(value)) => Ok(std::slice::from_ref(value)),
        Some(_) => Err(invalid(format!("has integers in `{name}`"))),
    }
}

/// One to three extents. Those left out are 1.
fn extents(op: &OpSpec, name: &str, most: [u32; 3]) -> Result<[u32; 3], DeviceError> {
    let values = integers(op, name)?;
    let fit = values.iter().zip(most).all(|(value, most)| (1..=most.into()).contains(value));
    if !fit || !(1..=3).contains(&values.len()) {
        return Err(invalid(format!("needs `{name}` from [1, 1, 1] to {most:?}, not {values:?}")));
    }
    Ok(std::array::from_fn(|axis| values.get(axis).map_or(1, |&value| value as u32)))
}
