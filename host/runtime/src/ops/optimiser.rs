//! The AdamW update.

use super::{Attribute, Call, Op};
use crate::Result;
use crate::program::Val;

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
    build: adamw_step,
    ..Op::BASE
}];

fn adamw_step(call: &Call<'_>) -> Result<Vec<Val>> {
    let [param, m, v, grad] = call.data()?;
    for (name, val) in [("m", m), ("v", v), ("grad", grad)] {
        call.expect_shape(name, val, param.shape())?;
    }
    let wide = param.dtype.widened();
    let scalar = |value: f64| call.scalar(wide, value);
    for name in ["lr", "eps", "weight_decay"].into_iter().filter(|name| call.tensor(name).is_none())
    {
        call.float_where(name, "0 or more", |value| value >= 0.0)?;
    }
    let beta = |name| {
        call.float_where(name, "from 0 up to but not including 1", |beta| {
            (0.0..1.0).contains(&beta)
        })
    };
    let (beta1, beta2) = (beta("beta1")?, beta("beta2")?);
    // `1 - beta^step`, which cancels if it is computed that way.
    let correction = |beta: f64| match call.tensor("step") {
        Some(step) => Ok(call.load(&call.store(
            wide,
            &[],
            -(call.raw(step).cast(wide) * scalar(beta.ln())).expm1(),
        )?)),
        None => call.at_least("step", 1).map(|step| scalar(-(step as f64 * beta.ln()).exp_m1())),
    };

    let new_m = scalar(beta1) * call.load(m) + scalar(1.0 - beta1) * call.load(grad);
    let new_v = scalar(beta2) * call.load(v) + scalar(1.0 - beta2) * call.load(grad).square();
    let direction = new_m
        / correction(beta1)?
        / ((new_v / correction(beta2)?).sqrt() + scalar(call.float("eps")?));
    let decay = scalar(call.float("weight_decay")?) * call.load(param);
    let new_param = call.load(param) - call.number_term("lr", wide)? * (decay + direction);
    // The parameter goes first, as it reads the old moments, so each can be updated in place.
    [new_param, new_m, new_v]
        .into_iter()
        .map(|term| call.store(param.dtype, param.shape(), term))
        .collect()
}
