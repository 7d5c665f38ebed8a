//! Runs `map` on `f32`, for a few nodes, from the expression's JSON.

use std::sync::Mutex;

use serde_json::Value;

use crate::v1::{RawDispatch, RawOperand};

pub type Buffer = Mutex<Vec<u8>>;
/// The nodes of an expression.
pub type Kernel = Value;

pub unsafe fn run(dispatch: &RawDispatch<'_>) {
    let nodes = (*dispatch.kernel.cast::<Kernel>()).as_array().unwrap();
    let output = &dispatch.outputs[0];
    for element in 0..output.shape.iter().product() {
        let mut values = Vec::new();
        for node in nodes {
            values.push(evaluate(node, &values, dispatch, element));
        }
        with_element(output, element, |bytes| *bytes = values[nodes.len() - 1].to_ne_bytes());
    }
}

unsafe fn evaluate(
    node: &Value,
    values: &[f32],
    dispatch: &RawDispatch<'_>,
    element: usize,
) -> f32 {
    let (name, fields) = node.as_object().unwrap().iter().next().unwrap();
    let number = |field: &Value| field.as_u64().unwrap() as usize;
    let value = |position: usize| values[number(&fields[position])];
    match (name.as_str(), fields[0].as_str()) {
        ("input", _) => {
            let input = &dispatch.inputs[number(fields)];
            with_element(input, element, |bytes| f32::from_ne_bytes(*bytes))
        }
        ("const", Some("f32")) => f32::from_bits(number(&fields[1]) as u32),
        ("scalar", Some("f32")) => f32::from_bits(dispatch.scalars[number(&fields[1])] as u32),
        ("unary", Some("neg")) => -value(1),
        ("binary", Some("add")) => value(1) + value(2),
        ("binary", Some("sub")) => value(1) - value(2),
        ("binary", Some("mul")) => value(1) * value(2),
        ("fma", _) => value(0).mul_add(value(1), value(2)),
        _ => panic!("unknown node {node}"),
    }
}

/// Calls `f` with the bytes of the operand's element that is `element`th in row-major order.
unsafe fn with_element<T>(
    operand: &RawOperand<'_>,
    mut element: usize,
    f: impl FnOnce(&mut [u8; 4]) -> T,
) -> T {
    let mut at = operand.offset as isize;
    for (extent, stride) in operand.shape.iter().zip(operand.strides.iter()).rev() {
        at += (element % extent) as isize * stride;
        element /= extent;
    }
    let mut bytes = (*operand.buffer.cast::<Buffer>()).lock().unwrap();
    f(&mut bytes.as_chunks_mut().0[at as usize])
}
