//! `pack_weights`, which only the compiler calls. It is not in the op table.
//!
//! Its output has the input's shape and bytes, in an order that is the backend's own. So it has no
//! decomposition, and neither has an op that reads it.

use registry_core::DeviceError;

use super::integer_matmul::as_stored;
use super::{Form, Op};
use crate::Error;
use crate::program::Offer;

pub(crate) static PACK_WEIGHTS: Op = Op {
    name: "pack_weights",
    inputs: &["weights"],
    form: Form::Normal(|call| {
        let (inputs, attrs) = (vec![as_stored(&call.inputs[0])], call.signature.attrs.to_vec());
        Ok(Offer { inputs, attrs, outputs: call.outputs.to_vec() })
    }),
    decompose: |_| Err(declined_packed("pack_weights")),
    ..Op::BASE
};

pub(crate) fn declined_packed(op: &str) -> Error {
    let problem = format!("the backend asks for packed weights, but has declined `{op}` with them");
    DeviceError::Unsupported(problem).into()
}
