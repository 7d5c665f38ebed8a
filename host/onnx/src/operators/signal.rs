//! Windows and Fourier transforms. A transform is a product with the matrix of its basis.

use std::f64::consts::TAU;

use registry_core::DType;
use registry_runtime::Tensor;

use super::tensors::{axis_of, dims, length, moved, part, picked, positions, stacked, unsqueezed};
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::{Result, invalid, unsupported};

/// The longest transform. Its basis has the square of this many elements.
const MAX_LENGTH: usize = 8192;

pub(super) const OPERATORS: &[Operator] = &[
    operator("HannWindow", "output_datatype periodic", |c| window(c, [0.5, 0.5, 0.0])).exact(),
    operator("BlackmanWindow", "output_datatype periodic", |c| window(c, [0.42, 0.5, 0.08]))
        .exact(),
    operator("HammingWindow", "alpha beta output_datatype periodic", |c| match c.node.opset {
        ..29 => window(c, [25.0 / 46.0, 21.0 / 46.0, 0.0]),
        _ => window(c, [c.float("alpha", 0.54)?, c.float("beta", 0.46)?, 0.0]),
    })
    .exact(),
    operator("DFT", "axis inverse onesided", dft),
    operator("STFT", "onesided", stft),
];

/// A sum of cosines with these coefficients, whose signs alternate.
fn window(c: &Call<'_>, [a0, a1, a2]: [f64; 3]) -> Outputs {
    let (len, element) =
        (length(c.integer(0)?)?, c.element_attribute("output_datatype", ElementType::F32)?);
    let period = len as f64 - f64::from(!c.flag("periodic", true)?);
    let dtype = if c.held(element)? == DType::F64 { DType::F64 } else { DType::F32 };
    let angles = op!("mul", positions(c.device(), len, 0, 1)?.cast(dtype)?, TAU / period);
    c.give_as(element, map!("b - c * cos(a) + d * cos(2 * a)", angles, a0, a1, a2))
}

/// The first `outputs` terms of the transform of `x [.., steps, 1 or 2]` with this period.
fn transform(
    c: &Call<'_>,
    x: &Tensor,
    period: usize,
    outputs: usize,
    is_inverse: bool,
) -> Result<[Tensor; 2]> {
    let &[.., steps, parts @ (1 | 2)] = x.shape() else {
        return invalid("its last axis must have 1 or 2 elements");
    };
    if !(1..=MAX_LENGTH).contains(&period) {
        return unsupported(format!("its length must be from 1 to {MAX_LENGTH}, not {period}"));
    }
    let (last, steps) = (x.shape().len() - 1, steps.min(period));
    // Terms that cancel leave less behind in `f64`.
    let dtype = if c.runner().require(DType::F64).is_ok() { DType::F64 } else { DType::F32 };
    let turns = map!(
        "a * b % c",
        positions(c.device(), steps, 0, 2)?,
        positions(c.device(), outputs, 1, 2)?,
        period
    );
    let (sign, scale) = if is_inverse { (1.0, 1.0 / period as f64) } else { (-1.0, 1.0) };
    let basis = |f: fn(f64) -> f64| {
        let values = (0..period).map(|turn| scale * f(sign * TAU * turn as f64 / period as f64));
        let table = match dtype {
            DType::F64 => c.device().upload(&values.collect::<Vec<_>>(), [period]),
            _ => c.device().upload(&values.map(|it| it as f32).collect::<Vec<_>>(), [period]),
        };
        table?.gather(&turns, 0)
    };
    let (cos, sin, x) =
        (basis(f64::cos)?, basis(f64::sin)?, part(x, last - 1, 0, steps)?.cast(dtype)?);
    let real = picked(&x, last, 0)?;
    if parts == 1 {
        return Ok([real.matmul(&cos)?, real.matmul(&sin)?]);
    }
    let imaginary = picked(&x, last, 1)?;
    Ok([
        real.matmul(&cos)?.sub(&imaginary.matmul(&sin)?)?,
        real.matmul(&sin)?.add(&imaginary.matmul(&cos)?)?,
    ])
}

fn dft(c: &Call<'_>) -> Outputs {
    let (rank, default) =
        (c.shape(0)?.len(), if c.node.opset < 20 { c.int("axis", 1)? } else { -2 });
    let axis = axis_of(c.maybe_integer(2)?.unwrap_or(default), rank)?;
    if axis + 1 == rank {
        return invalid(
            "the last axis holds the parts of a complex number, and can't be transformed",
        );
    }
    let (x, steps) = (moved(&c.wide(0)?, axis, rank - 2)?, c.shape(0)?[axis]);
    let (is_inverse, is_one_sided) = (c.flag("inverse", false)?, c.flag("onesided", false)?);
    let own = if is_inverse && is_one_sided { 2 * steps.saturating_sub(1) } else { steps };
    let period = c.maybe_integer(1)?.map_or(Ok(own), length)?;
    let y = if is_inverse && is_one_sided {
        // Each term but the first and the middle one stands for its conjugate too.
        let steps = steps.min(period / 2 + 1);
        let alone = map!("a == 0 || 2 * a == b", positions(c.device(), steps, 0, 2)?, period);
        let both = map!("where(b, a, 2 * a)", part(&x, rank - 2, 0, steps)?, alone);
        unsqueezed(&transform(c, &both, period, period, true)?[0], rank - 1)?
    } else {
        stacked(
            &transform(
                c,
                &x,
                period,
                if is_one_sided { period / 2 + 1 } else { period },
                is_inverse,
            )?,
            rank - 1,
        )?
    };
    c.give(moved(&y, rank - 2, axis)?)
}

fn stft(c: &Call<'_>) -> Outputs {
    let (x, step, window) = (c.wide(0)?, length(c.integer(1)?)?, c.maybe_wide(2)?);
    let [_, len, _] = dims(&x)?;
    let frame = c.maybe_integer(3)?.map_or(Ok(window.as_ref().map_or(len, Tensor::len)), length)?;
    let Some(frames) = len.checked_sub(frame).and_then(|room| room.checked_div(step)) else {
        return invalid(format!("frames of {frame} every {step} don't fit a signal of {len}"));
    };
    let at = map!(
        "a * c + b",
        positions(c.device(), frames + 1, 0, 2)?,
        positions(c.device(), frame, 1, 2)?,
        step
    );
    let mut framed = x.gather(&at, 1)?;
    if let Some(window) = window {
        framed = framed.mul(&window.reshape([frame, 1])?)?;
    }
    let outputs = if c.flag("onesided", true)? { frame / 2 + 1 } else { frame };
    c.give(stacked(&transform(c, &framed, frame, outputs, false)?, 3)?)
}
