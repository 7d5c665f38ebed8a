//! The operators of the domain `com.microsoft`, which ONNX Runtime's optimiser and quantiser write.

pub(super) mod attention;
pub(super) mod fused;
pub(super) mod quantised;

use registry_runtime::Tensor;

use super::Call;
use crate::stop::{Result, unsupported};

/// `x`, plus this input if the node has it.
fn plus(c: &Call<'_>, x: Tensor, input: usize) -> Result<Tensor> {
    Ok(match c.maybe(input)? {
        Some(bias) => x.add(&bias.cast(x.dtype())?)?,
        None => x,
    })
}

/// Refuses a node that has any of these inputs.
fn without(c: &Call<'_>, inputs: impl IntoIterator<Item = usize>) -> Result<()> {
    match inputs.into_iter().find(|&input| c.optional(input).is_some()) {
        Some(input) => unsupported(format!("its optional input {input} is not supported")),
        None => Ok(()),
    }
}

/// Refuses a node that has any of these outputs.
fn not_giving(c: &Call<'_>, outputs: &[usize]) -> Result<()> {
    match outputs.iter().find(|&&output| c.wants(output)) {
        Some(output) => unsupported(format!("its optional output {output} is not supported")),
        None => Ok(()),
    }
}
