//! Padding.

use super::{Attribute, Call, Form, Op, Signature, Types};
use crate::program::{Offer, Val};
use crate::{Result, Type};

pub(super) const OPS: &[Op] = &[Op {
    name: "pad",
    summary: "Adds elements `before` and `after` each axis: one count for all, or one for each. They are \
              `value` if `mode` is `constant`, and as in NumPy if it is `edge`, `reflect` or `wrap`.",
    attributes: &[
        Attribute::new("before", "0"),
        Attribute::new("after", "0"),
        Attribute::new("value", "0"),
        Attribute::new("mode", "constant"),
    ],
    types: Types::All,
    sample: "8x64 before=1",
    shape,
    view: Some(|signature, x, shape| Ok((*signature.inputs[0].shape == *shape).then(|| x.clone()))),
    form: Form::Normal(normal_form),
    decompose: pad,
    ..Op::BASE
}];

fn mode(signature: &Signature<'_>) -> Result<&'static str> {
    signature.choice("mode", &["constant", "edge", "reflect", "wrap"])
}

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let x = signature.inputs[0];
    let before = signature.sizes("before", x.rank(), 0)?;
    let after = signature.sizes("after", x.rank(), 0)?;
    signature.element("value", x.dtype)?;
    let extent =
        |axis: usize| x.shape[axis].saturating_add(before[axis]).saturating_add(after[axis]);
    let (output, mode) =
        (Type { dtype: x.dtype, shape: (0..x.rank()).map(extent).collect() }, mode(signature)?);
    if mode != "constant" && x.is_empty() && !output.is_empty() {
        let problem = format!("the mode `{mode}` repeats elements, and {:?} has none", x.shape);
        return Err(signature.shape_error(problem));
    }
    Ok(vec![output])
}

/// A backend that knows only constant padding isn't told of the mode unless it is another.
fn normal_form(call: &Call<'_>) -> Result<Offer> {
    let unused = if mode(call.signature)? == "constant" { "mode" } else { "value" };
    let attrs = call.signature.attrs.iter().filter(|(name, _)| *name != unused).cloned().collect();
    Ok(Offer { inputs: call.inputs.to_vec(), attrs, outputs: call.outputs.to_vec() })
}

fn pad(call: &Call<'_>) -> Result<Vec<Val>> {
    let ([x], shape, mode) = (call.first(), call.shape(), mode(call.signature)?);
    let before = call.signature.sizes("before", x.rank(), 0)?;
    if mode == "constant" {
        return Ok(vec![call.padded(x, &before, shape, call.signature.number("value")?)?]);
    }
    let mut padded = x.clone();
    for axis in (0..x.rank()).rev().filter(|&axis| shape[axis] != x.shape()[axis]) {
        let (len, dtype) = (x.shape()[axis], Call::index_type(shape[axis].saturating_mul(3)));
        let (index, number) = (call.index(dtype, 0), |value: usize| call.scalar(dtype, value));
        let phase =
            |period: usize| (index + number(period - before[axis] % period)) % number(period);
        let source = match mode {
            "wrap" => phase(len),
            "reflect" if len > 1 => {
                number(len - 1) - (phase(2 * (len - 1)) - number(len - 1)).abs()
            }
            _ => (index - number(before[axis])).max(0.0).min(number(len - 1)),
        };
        padded = call.gather(&padded, &call.store(dtype, &[shape[axis]], source)?, axis)?;
    }
    Ok(vec![padded])
}
