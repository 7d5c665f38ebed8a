//! Losses.

use registry_runtime::Tensor;

use super::reduction::log_softmax;
use super::tensors::{axis_of, unsqueezed};
use super::{Call, Operator, operator};
use crate::stop::{Result, invalid};
use crate::value::Value;

const ATTRIBUTES: &str = "ignore_index reduction=none|sum|mean";

pub(super) const OPERATORS: &[Operator] = &[
    operator("NegativeLogLikelihoodLoss", ATTRIBUTES, |c| Ok(vec![likelihood(c, &c.wide(0)?)?])),
    operator("SoftmaxCrossEntropyLoss", ATTRIBUTES, |c| {
        let logs = log_softmax(c.wide(0)?, axis_of(1, c.shape(0)?.len())?)?;
        Ok(vec![likelihood(c, &logs)?, c.like(logs)?])
    }),
];

fn likelihood(c: &Call<'_>, logs: &Tensor) -> Result<Value> {
    let targets = c.tensor(1)?;
    if logs.shape().len() < 2
        || targets.shape() != [&logs.shape()[..1], &logs.shape()[2..]].concat()
    {
        return invalid(format!("the targets {:?} don't suit {:?}", targets.shape(), logs.shape()));
    }
    let counts = match c.maybe_int("ignore_index")? {
        Some(ignored) => op!("ne", targets, ignored),
        None => targets.equal(&targets)?,
    };
    let targets = op!("where", counts, targets, 0);
    let weights = match c.maybe_wide(2)? {
        Some(weights) => op!("where", counts, weights.gather(&targets, 0)?, 0),
        None => counts.cast(logs.dtype())?,
    };
    let picked = op!("take_along_axis", logs, unsqueezed(&targets, 1)?; axis = 1)
        .reshape(targets.shape())?;
    let losses = map!("where(a, -b * c, 0)", counts, picked, weights);
    c.like(match c.text("reduction", "mean")? {
        "none" => losses,
        "sum" => losses.sum()?,
        _ => losses.sum()?.div(&weights.sum()?)?,
    })
}
