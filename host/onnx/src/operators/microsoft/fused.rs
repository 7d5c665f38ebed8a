//! Operators that are several of ONNX's own in one.

use registry_core::DType;
use registry_runtime::Tensor;

use super::plus;
use crate::ElementType;
use crate::operators::convolution::convolved;
use crate::operators::linear::{gemm, scaled};
use crate::operators::normalisation::moments;
use crate::operators::tensors::{dims, positions, widened};
use crate::operators::{Call, Operator, Outputs, operator};
use crate::stop::{Result, invalid};

pub(in crate::operators) const OPERATORS: &[Operator] = &[
    operator("com.microsoft.Gelu", "", |c| c.give(c.tensor(0)?.gelu()?)),
    operator("com.microsoft.BiasGelu", "", |c| c.give(plus(c, c.wide(0)?, 1)?.gelu()?)),
    operator("com.microsoft.FastGelu", "", |c| {
        c.give(op!("gelu", plus(c, c.wide(0)?, 1)?; approximate = "tanh"))
    }),
    operator("com.microsoft.QuickGelu", "alpha", |c| {
        c.give(map!("a * sigmoid(b * a)", c.tensor(0)?, c.float("alpha", 1.702)?))
    }),
    operator("com.microsoft.FusedMatMul", "alpha transA transB transBatchA=0 transBatchB=0", |c| {
        let (a, b) = (c.flag("transA", false)?, c.flag("transB", false)?);
        c.give(scaled(
            op!("matmul", c.tensor(0)?, c.tensor(1)?; transpose_a = a, transpose_b = b),
            c.float("alpha", 1.0)?,
        )?)
    }),
    operator(
        "com.microsoft.FusedGemm",
        "activation=Relu|Tanh|Sigmoid|LeakyRelu|HardSigmoid activation_alpha activation_beta alpha beta transA transB",
        |c| {
            let parameters =
                [c.maybe_float("activation_alpha")?, c.maybe_float("activation_beta")?];
            activated(c, gemm(c)?, &parameters.into_iter().map_while(|it| it).collect::<Vec<_>>())
        },
    ),
    operator(
        "com.microsoft.FusedConv",
        "activation=Relu|Tanh|Sigmoid|LeakyRelu|HardSigmoid|Clip activation_params \
         auto_pad=|NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides",
        |c| {
            let y = plus(c, convolved(c, &c.tensor(0)?, &c.tensor(1)?, c.maybe(2)?)?, 3)?;
            activated(c, y, &c.floats("activation_params")?.unwrap_or_default())
        },
    ),
    operator("com.microsoft.SkipLayerNormalization", "epsilon", |c| {
        let sum = plus(c, c.tensor(0)?.add(&c.tensor(1)?)?, 4)?;
        let (mean, variance) =
            moments(&widened(sum.clone())?, vec![sum.shape().len().saturating_sub(1)])?;
        with_sum(c, layer_norm(c, &sum, 2)?, [mean, variance], sum)
    }),
    operator("com.microsoft.SkipSimplifiedLayerNormalization", "epsilon", |c| {
        let sum = plus(c, c.tensor(0)?.add(&c.tensor(1)?)?, 3)?;
        let squares = map!("a * a", widened(sum.clone())?).mean_axes(&[-1], true)?;
        let mean = c.device().zeros(DType::F32, squares.shape())?;
        with_sum(c, sum.rms_norm(&c.tensor(2)?, epsilon(c)?)?, [mean, squares], sum)
    }),
    operator("com.microsoft.EmbedLayerNormalization", "epsilon mask_index_type", embed).exact(),
];

fn activated(c: &Call<'_>, x: Tensor, parameters: &[f64]) -> Outputs {
    c.give(match (c.text("activation", "")?, parameters) {
        ("", _) => x,
        ("Relu", _) => x.relu()?,
        ("Tanh", _) => x.tanh()?,
        ("Sigmoid", _) => x.sigmoid()?,
        ("LeakyRelu", &[alpha, ..]) => x.leaky_relu(alpha)?,
        ("HardSigmoid", &[alpha, beta]) => map!("clip(a * b + c, 0, 1)", x, alpha, beta),
        ("Clip", &[least, most]) => x.clip(least, most)?,
        (name, _) => return invalid(format!("{parameters:?} are not the parameters of {name}")),
    })
}

fn epsilon(c: &Call<'_>) -> Result<f64> {
    c.float("epsilon", 1e-12)
}

/// A layer norm whose scale is this input, and whose bias is the next.
fn layer_norm(c: &Call<'_>, x: &Tensor, input: usize) -> Result<Tensor> {
    let scale = c.tensor(input)?;
    let bias =
        c.maybe(input + 1)?.map_or_else(|| c.device().zeros(x.dtype(), scale.shape()), Ok)?;
    Ok(x.layer_norm(&scale, &bias, epsilon(c)?)?)
}

fn with_sum(c: &Call<'_>, y: Tensor, [mean, variance]: [Tensor; 2], sum: Tensor) -> Outputs {
    let inverse = map!("1 / sqrt(a + b)", variance, epsilon(c)?);
    Ok(vec![
        c.like(y)?,
        c.typed(ElementType::F32, mean)?,
        c.typed(ElementType::F32, inverse)?,
        c.like(sum)?,
    ])
}

fn embed(c: &Call<'_>) -> Outputs {
    let (ids, element) = (c.tensor(0)?, c.element(2)?);
    let [batch, steps] = dims(&ids)?;
    let places = c.maybe(8)?.map_or_else(|| positions(c.device(), steps, 1, 2), Ok)?;
    let mut sum = c.tensor(2)?.gather(&ids, 0)?.add(&c.tensor(3)?.gather(&places, 0)?)?;
    if let Some(segments) = c.maybe(1)? {
        sum = sum.add(&c.tensor(4)?.gather(&segments, 0)?)?;
    }
    let used = match c.maybe(7)? {
        Some(mask) => op!("eq", mask, 1).sum_axes(&[1], false)?,
        None => c.device().zeros(DType::I32, [batch])?,
    };
    Ok(vec![
        c.typed(element, layer_norm(c, &sum, 5)?)?,
        c.typed(ElementType::I32, used)?,
        c.typed(element, sum)?,
    ])
}
