//! The AdamW update.

use super::{Attribute, Call, Op, Signature};
use crate::program::Val;
use crate::{Result, Type};

pub(super) const OPS: &[Op] = &[Op {
    name: "adamw_step",
    summary: "Three outputs: the new `param` and its moments `m` and `v`, as PyTorch's AdamW gives them at \
              `step`, counted from 1. `Device::run_in_place` updates all three where they are.",
    inputs: &["param", "m", "v", "grad"],
    attributes: &[
        Attribute::new("lr", "0.001").or_tensor(),
        Attribute::new("beta1", "0.9"),
        Attribute::new("beta2", "0.999"),
        Attribute::new("eps", "1e-8"),
        Attribute::new("weight_decay", "0.01"),
        Attribute::new("step", "1").or_tensor(),
    ],
    sample: "64 64 64 64",
    shape,
    decompose: adamw_step,
    ..Op::BASE
}];

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let [param, m, v, grad] = signature.data()?;
    for (name, operand) in [("m", m), ("v", v), ("grad", grad)] {
        signature.expect_shape(name, operand, &param.shape)?;
    }
    let is_number = |name: &&str| signature.tensor(name).is_none();
    for name in ["lr", "eps", "weight_decay"].into_iter().filter(is_number) {
        signature.float_where(name, "0 or more", |value| value >= 0.0)?;
    }
    for name in ["beta1", "beta2"] {
        let below_one = |beta| (0.0..1.0).contains(&beta);
        signature.float_where(name, "from 0 up to but not including 1", below_one)?;
    }
    if is_number(&"step") {
        signature.at_least("step", 1)?;
    }
    Ok(vec![param.clone(); 3])
}

fn adamw_step(call: &Call<'_>) -> Result<Vec<Val>> {
    let [param, m, v, grad] = call.first();
    let wide = param.dtype.widened();
    let scalar = |value: f64| call.scalar(wide, value);
    let (beta1, beta2) = (call.signature.float("beta1")?, call.signature.float("beta2")?);
    // `1 - beta^step`, which cancels if it is computed that way.
    let correction = |beta: f64| match call.tensor("step") {
        Some(step) => Ok(call.load(&call.store(
            wide,
            &[],
            -(call.raw(step).cast(wide) * scalar(beta.ln())).expm1(),
        )?)),
        None => call
            .signature
            .at_least("step", 1)
            .map(|step| scalar(-(step as f64 * beta.ln()).exp_m1())),
    };

    let new_m = scalar(beta1) * call.load(m) + scalar(1.0 - beta1) * call.load(grad);
    let new_v = scalar(beta2) * call.load(v) + scalar(1.0 - beta2) * call.load(grad).square();
    let direction = new_m
        / correction(beta1)?
        / ((new_v / correction(beta2)?).sqrt() + scalar(call.signature.float("eps")?));
    let decay = scalar(call.signature.float("weight_decay")?) * call.load(param);
    let new_param = call.load(param) - call.number_term("lr", wide)? * (decay + direction);
    // The parameter goes first, as it reads the old moments, so each can be updated in place.
    [new_param, new_m, new_v]
        .into_iter()
        .map(|term| call.store(param.dtype, param.shape(), term))
        .collect()
}
