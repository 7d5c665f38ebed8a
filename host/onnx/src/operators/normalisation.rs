//! Normalisation.

use registry_runtime::Tensor;

use super::tensors::{along, axes_of, count, padded, part, repeated};
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::{Result, invalid};

pub(super) const OPERATORS: &[Operator] = &[
    operator("BatchNormalization", "epsilon momentum spatial=1 training_mode", batch_norm),
    operator("InstanceNormalization", "epsilon", |c| group_norm(c, channels(c)?)),
    operator("GroupNormalization", "epsilon num_groups stash_type=1", |c| {
        group_norm(c, c.positive("num_groups", None)?)
    }),
    operator("LayerNormalization", "axis epsilon stash_type=1", layer_norm),
    operator("RMSNormalization", "axis epsilon stash_type=1", rms_norm),
    // ONNX Runtime's optimiser writes this one in ONNX's own domain.
    operator("SimplifiedLayerNormalization", "axis epsilon stash_type=1", rms_norm),
    operator("MeanVarianceNormalization", "axes epsilon", |c| {
        let (x, rank) = (c.wide(0)?, c.shape(0)?.len());
        let axes = axes_of(&c.ints("axes")?.unwrap_or(vec![0, 2, 3]), rank)?;
        let (mean, variance) =
            moments(&x, if axes.is_empty() { (0..rank).collect() } else { axes })?;
        c.give(map!("(a - b) / (sqrt(c) + d)", x, mean, variance, c.float("epsilon", 1e-9)?))
    }),
    operator("LpNormalization", "axis p=1|2", lp_norm),
    operator("LRN", "alpha beta bias size", local_response),
];

fn channels(c: &Call<'_>) -> Result<usize> {
    c.shape(0)?.get(1).map_or_else(|| invalid("it needs at least 2 axes"), |&channels| Ok(channels))
}

fn epsilon(c: &Call<'_>) -> Result<f64> {
    c.float("epsilon", 1e-5)
}

/// The mean and the variance over `axes`, which are kept.
pub(super) fn moments(x: &Tensor, axes: Vec<usize>) -> Result<(Tensor, Tensor)> {
    let mean = op!("mean", x; axes = &axes[..], keepdims = true);
    let variance = op!("mean", map!("(a - b) ** 2", x, mean); axes = axes, keepdims = true);
    Ok((mean, variance))
}

fn batch_norm(c: &Call<'_>) -> Outputs {
    let (x, rank) = (c.wide(0)?, c.shape(0)?.len());
    let parameter = |input| along(&c.tensor(input)?.cast(x.dtype())?, 1, rank.max(2));
    let rows = if rank == 1 { x.reshape([x.len(), 1])? } else { x.clone() };
    let trains = c.flag("training_mode", false)?;
    let (mean, variance) = match trains {
        true => moments(&rows, (0..rank.max(2)).filter(|&axis| axis != 1).collect())?,
        false => (parameter(3)?, parameter(4)?),
    };
    let factor = map!("a / sqrt(b + c)", parameter(1)?, variance, epsilon(c)?);
    // In these three steps, the compiler can fold it into a convolution.
    let y = rows.sub(&mean)?.mul(&factor)?.add(&parameter(2)?)?;
    let mut outputs = c.give(if rank == 1 { y.reshape(x.shape())? } else { y })?;
    for (input, now) in [(3, mean), (4, variance)].into_iter().filter(|_| trains) {
        let running =
            map!("a * c + b * (1 - c)", parameter(input)?, now, c.float("momentum", 0.9)?);
        outputs.push(c.typed(c.element(input)?, running.reshape(c.shape(input)?)?)?);
    }
    Ok(outputs)
}

fn group_norm(c: &Call<'_>, groups: usize) -> Outputs {
    let (x, channels, rank) = (c.wide(0)?, channels(c)?, c.shape(0)?.len());
    if groups == 0 || !channels.is_multiple_of(groups) {
        return invalid(format!("{channels} channels don't make {groups} groups"));
    }
    let rows = x.reshape([x.shape()[0], groups, count(&x.shape()[1..]) / groups])?;
    let (mean, variance) = moments(&rows, vec![2])?;
    let normal =
        map!("(a - b) / sqrt(c + d)", rows, mean, variance, epsilon(c)?).reshape(x.shape())?;
    // Before opset 21 there is a scale and a bias for each group.
    let parameter = |input| {
        let given = c.wide(input)?;
        along(
            &if given.shape() == [groups] {
                repeated(&given, 0, channels / groups)?
            } else {
                given
            },
            1,
            rank,
        )
    };
    c.give(map!("a * b + c", normal, parameter(1)?, parameter(2)?))
}

fn layer_norm(c: &Call<'_>) -> Outputs {
    let (x, axis, epsilon) = (c.tensor(0)?, c.axis(-1)?, epsilon(c)?);
    let (row, scale) = (&x.shape()[axis..], c.tensor(1)?);
    let bias = c.maybe(2)?.map_or_else(|| c.device().zeros(x.dtype(), []), Ok)?;
    let (mean, variance) = moments(&c.wide(0)?, (axis..x.shape().len()).collect())?;
    let inverse = map!("1 / sqrt(a + b)", variance, epsilon);
    let y = match (scale.broadcast_to(row), bias.broadcast_to(row)) {
        (Ok(scale), Ok(bias)) => x.layer_norm(&scale, &bias, epsilon)?,
        _ => map!(
            "(a - b) * c * d + e",
            c.wide(0)?,
            mean,
            inverse,
            c.wide(1)?,
            bias.cast(mean.dtype())?
        ),
    };
    Ok(vec![c.like(y)?, c.typed(ElementType::F32, mean)?, c.typed(ElementType::F32, inverse)?])
}

fn rms_norm(c: &Call<'_>) -> Outputs {
    let (x, axis, epsilon) = (c.tensor(0)?, c.axis(-1)?, epsilon(c)?);
    let (row, scale) = (&x.shape()[axis..], c.tensor(1)?);
    let y = match scale.broadcast_to(row) {
        Ok(scale) if scale.dtype() == x.dtype() => x.rms_norm(&scale, epsilon)?,
        _ => x
            .rms_norm(&c.device().full(x.dtype(), row, 1.0)?, epsilon)?
            .cast(scale.dtype())?
            .mul(&scale)?,
    };
    c.give_as(c.element(1)?, y)
}

fn lp_norm(c: &Call<'_>) -> Outputs {
    let (x, axis) = (c.wide(0)?, c.axis(-1)?);
    if x.is_empty() {
        return c.give(x);
    }
    // Dividing by the greatest magnitude keeps the squares in range.
    let x = map!(
        "a / where(b > 0 && b < inf, b, 1)",
        x,
        op!("max", x.abs()?; axes = axis, keepdims = true)
    );
    let norm = match c.int("p", 2)? {
        1 => op!("sum", x.abs()?; axes = axis, keepdims = true),
        _ => op!("sum", x.mul(&x)?; axes = axis, keepdims = true).sqrt()?,
    };
    c.give(map!("where(b == 0, 0, a / b)", x, norm))
}

fn local_response(c: &Call<'_>) -> Outputs {
    let (x, channels, size) = (c.wide(0)?, channels(c)?, c.positive("size", None)?);
    let (before, after) = (((size - 1) / 2).min(channels), (size / 2).min(channels));
    let squares = padded(&x.mul(&x)?, 1, [before, after], 0.0)?;
    let mut sum = part(&squares, 1, 0, channels)?;
    for shift in 1..=before + after {
        sum = sum.add(&part(&squares, 1, shift, channels)?)?;
    }
    let (alpha, beta) = (c.float("alpha", 1e-4)? / size as f64, c.float("beta", 0.75)?);
    c.give(map!("a / (c + d * b) ** e", x, sum, c.float("bias", 1.0)?, alpha, beta))
}
