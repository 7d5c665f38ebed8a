//! Compares a device's output with the reference, and describes the first wrong element.

use super::array::{Array, Value};
use super::case::{Outcome, Problem};
use super::report::Mismatch;
use super::tolerance::{Estimate, Expected, Tolerance};
use registry_runtime::Tensor;

/// Copies a tensor to the host.
pub fn download(tensor: &Tensor) -> Result<Array, Problem> {
    Ok(Array::from_bytes(tensor.dtype(), tensor.shape(), &tensor.to_bytes()?))
}

/// Reads `tensor` and compares it.
pub fn verify(what: &str, expected: &Expected, tensor: &Tensor, tolerance: Tolerance) -> Outcome {
    compare(what, expected, &download(tensor)?, tolerance, &[])
}

/// Reads `tensor`, which must hold `expected` exactly.
pub fn verify_exact(what: &str, expected: &Array, tensor: &Tensor) -> Outcome {
    verify(what, &expected.map(Estimate::exact), tensor, Tolerance::EXACT)
}

/// Compares arrays. A failure quotes the elements of those `inputs` that have the output's shape.
pub fn compare(
    what: &str,
    expected: &Expected,
    actual: &Array,
    tolerance: Tolerance,
    inputs: &[Array],
) -> Outcome {
    let dtype = expected.dtype;
    if (dtype, &expected.shape) != (actual.dtype, &actual.shape) {
        return Err(Problem::wrong(format!(
            "{what} is {} {:?}, but should be {dtype} {:?}",
            actual.dtype, actual.shape, expected.shape
        )));
    }
    let mut wrong = (0..actual.items.len())
        .filter(|&at| !tolerance.accepts(dtype, expected.items[at], actual.items[at]));
    let Some(first) = wrong.next() else { return Ok(()) };
    let estimate = expected.items[first];
    let alike = inputs.iter().filter(|input| input.shape == actual.shape);
    let mismatch = Mismatch {
        index: unravel(first, &actual.shape),
        expected: estimate.value.cast(dtype).to_string(),
        actual: actual.items[first].to_string(),
        allowed_error: match estimate.value {
            Value::Float(value) if value.is_finite() => tolerance.slack(dtype, estimate),
            _ => 0.0,
        },
        inputs: alike.map(|input| input.items[first].to_string()).collect(),
    };
    let (count, len) = (1 + wrong.count(), actual.items.len());
    let message = format!("{count} of {len} elements of {what} are wrong");
    Err(Problem::Wrong { message, mismatch: Some(Box::new(mismatch)) })
}

fn unravel(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (at, &extent) in index.iter_mut().zip(shape).rev() {
        *at = position % extent;
        position /= extent;
    }
    index
}
