//! Conversions, and the integer types that are held in other dtypes.

use registry_core::DType;
use registry_runtime::Tensor;

use super::call::required;
use super::tensors::widened;
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::{Result, invalid, unsupported};
use crate::value::Value;

pub(super) const OPERATORS: &[Operator] = &[
    // The other attributes concern only 8-bit floats.
    operator("Cast", "to saturate round_mode", |c| cast(c, target(c)?)).exact(),
    operator("CastLike", "saturate round_mode", |c| cast(c, c.element(1)?)).exact(),
    operator("BitCast", "to", bit_cast).with_u64(),
];

fn target(c: &Call<'_>) -> Result<ElementType> {
    required(c.maybe_int("to")?, "to").map(ElementType::from_code)
}

/// A tensor of the dtype that holds `element`, wrapped to that type's range.
pub(crate) fn narrowed(element: ElementType, x: Tensor) -> Result<Value> {
    let range = element.range().filter(|_| element.size() < Some(x.dtype().size()));
    let Some((least, most)) = range else { return Ok(Value::device(element, x)) };
    Ok(Value::device(
        element,
        op!("add", op!("bitwise_and", op!("sub", x, least), most - least), least),
    ))
}

/// `x` in a form that the library's comparisons put in order. Doing this twice gives `x` again.
pub(super) fn ordered(element: ElementType, x: Tensor) -> Result<Tensor> {
    Ok(if element == ElementType::U64 { op!("bitwise_xor", x, i64::MIN) } else { x })
}

/// Half of a `u64`, rounded down.
pub(super) fn halved(x: &Tensor) -> Result<Tensor> {
    Ok(op!("bitwise_and", op!("right_shift", x, 1), i64::MAX))
}

fn cast(c: &Call<'_>, to: ElementType) -> Outputs {
    let (value, dtype) = (c.value(0)?, c.held(to)?);
    if value.element == to {
        return Ok(vec![value.clone()]);
    }
    let (x, from) = (c.tensor(0)?, value.element);
    let converted = match to {
        ElementType::I64
            if dtype != DType::I64 && (from.is_float() || from == ElementType::U32) =>
        {
            return unsupported(format!(
                "the device has no i64, and i32 doesn't hold every {from}"
            ));
        }
        ElementType::U64 if from.is_float() => {
            let (x, top) = (widened(x)?, 2f64.powi(63));
            let high = op!("bitwise_xor", op!("sub", x, top).cast(dtype)?, i64::MIN);
            op!("where", op!("ge", x, top), high, x.cast(dtype)?)
        }
        _ if from == ElementType::U64 && to.is_float() => {
            // Keeping the lowest bit makes the half round as the whole would.
            let half = op!("bitwise_or", halved(&x)?, op!("bitwise_and", x, 1)).cast(dtype)?;
            op!("where", op!("lt", x, 0), op!("mul", half, 2), x.cast(dtype)?)
        }
        _ => x.cast(dtype)?,
    };
    Ok(vec![narrowed(to, converted)?.constant_if(value.is_constant())])
}

fn bit_cast(c: &Call<'_>) -> Outputs {
    let (from, to) = (c.element(0)?, target(c)?);
    if from.size() != to.size() {
        return invalid(format!("{from} and {to} differ in width"));
    }
    if !from.is_float() && !to.is_float() {
        return cast(c, to);
    }
    let (x, dtype) = (c.tensor(0)?, c.held(to)?);
    if x.dtype().size() != dtype.size() {
        return unsupported(format!("it is not supported from {from} to {to}"));
    }
    c.give_as(to, op!("bitcast", x; to = dtype))
}
