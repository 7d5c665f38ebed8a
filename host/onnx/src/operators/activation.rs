//! Activation functions, and those that work on a row.

use registry_runtime::Tensor;

use super::elementwise::same;
use super::reduction::log_softmax;
use super::tensors::{count, positions};
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::{Result, invalid, unsupported};
use crate::value::Value;

/// `log(1 + exp(a))`, without overflow.
pub(super) const SOFTPLUS: &str = "max(a, 0) + log1p(exp(-abs(a)))";

pub(super) const OPERATORS: &[Operator] = &[
    operator("Relu", "", |c| same(c, "relu")).exact(),
    operator("Sigmoid", "", |c| same(c, "sigmoid")),
    operator("LeakyRelu", "alpha", |c| c.give(c.tensor(0)?.leaky_relu(c.float("alpha", 0.01)?)?)),
    operator("Elu", "alpha", |c| c.give(c.tensor(0)?.elu(c.float("alpha", 1.0)?)?)),
    operator("Celu", "alpha", |c| with_alpha(c, "where(a > 0, a, b * expm1(a / b))", 1.0)),
    operator("ThresholdedRelu", "alpha", |c| with_alpha(c, "where(a > b, a, 0)", 1.0)),
    operator("Swish", "alpha", |c| with_alpha(c, "a * sigmoid(b * a)", 1.0)),
    operator("Selu", "alpha gamma", |c| {
        let (alpha, gamma) = (c.float("alpha", 1.673_263_2)?, c.float("gamma", 1.050_701)?);
        c.give(map!("c * elu(a, b)", c.tensor(0)?, alpha, gamma))
    }),
    operator("HardSigmoid", "alpha beta", |c| {
        c.give(map!(
            "clip(a * b + c, 0, 1)",
            c.tensor(0)?,
            c.float("alpha", 0.2)?,
            c.float("beta", 0.5)?
        ))
    }),
    operator("HardSwish", "", |c| c.give(map!("a * clip(a / 6 + 0.5, 0, 1)", c.tensor(0)?))),
    operator("Softplus", "", |c| c.give(map!(SOFTPLUS, c.tensor(0)?))),
    operator("Softsign", "", |c| c.give(map!("a / (1 + abs(a))", c.tensor(0)?))),
    operator("Mish", "", |c| c.give(map!(format!("a * tanh({SOFTPLUS})"), c.tensor(0)?))),
    operator("PRelu", "", |c| c.give(map!("where(a < 0, a * b, a)", c.tensor(0)?, c.tensor(1)?))),
    operator("Shrink", "bias lambd", |c| {
        let (bias, limit) = (c.float("bias", 0.0)?, c.float("lambd", 0.5)?);
        c.give(map!("where(a < -c, a + b, where(a > c, a - b, 0))", c.tensor(0)?, bias, limit))
    }),
    operator("Gelu", "approximate=none|tanh", |c| c.give(gelu(c, c.tensor(0)?)?)),
    operator("GeGLU", "approximate=none|tanh", |c| gated(c, gelu(c, c.wide(0)?)?)),
    operator("SwiGLU", "alpha", |c| {
        gated(c, map!("a * sigmoid(b * a)", c.wide(0)?, c.float("alpha", 1.0)?))
    }),
    operator("Softmax", "axis", |c| by_row(c, |x, axis| Ok(op!("softmax", x; axis = axis)))),
    operator("LogSoftmax", "axis", |c| by_row(c, log_softmax)),
    operator("Hardmax", "axis", |c| {
        by_row(c, |x, axis| {
            let all = positions(x.device(), x.shape()[axis], axis, x.shape().len())?;
            Ok(op!("eq", all, op!("argmax", x; axis = axis, keepdims = true)))
        })
    }),
    operator("Dropout", "ratio seed", dropout),
];

fn with_alpha(c: &Call<'_>, formula: &str, default: f32) -> Outputs {
    c.give(map!(formula, c.tensor(0)?, c.float("alpha", default)?))
}

fn gelu(c: &Call<'_>, x: Tensor) -> Result<Tensor> {
    Ok(op!("gelu", x; approximate = c.text("approximate", "none")?))
}

fn gated(c: &Call<'_>, gate: Tensor) -> Outputs {
    if gate.shape() != c.shape(1)? {
        return invalid(format!("the shapes {:?} and {:?} differ", gate.shape(), c.shape(1)?));
    }
    c.give(gate.mul(&c.wide(1)?)?)
}

/// Before opset 13, a row is all the axes from `axis` on.
fn by_row(c: &Call<'_>, f: fn(Tensor, usize) -> Result<Tensor>) -> Outputs {
    let x = c.tensor(0)?;
    if c.node.opset >= 13 {
        return c.give(f(x, c.axis(-1)?)?);
    }
    let (outer, row) = x.shape().split_at(c.axis(1)?);
    c.give(f(x.reshape([outer, &[count(row)]].concat())?, outer.len())?.reshape(x.shape())?)
}

fn dropout(c: &Call<'_>) -> Outputs {
    if c.maybe_integer(2)?.is_some_and(|trains| trains != 0)
        && (c.optional(1).is_none() || c.number(1)? != 0.0)
    {
        return unsupported("training mode is not supported");
    }
    let mut outputs = vec![c.value(0)?.clone()];
    if c.wants(1) {
        let element = if c.node.opset < 10 { c.element(0)? } else { ElementType::BOOL };
        outputs.push(Value::device(element, c.device().full(c.held(element)?, c.shape(0)?, 1.0)?));
    }
    Ok(outputs)
}
