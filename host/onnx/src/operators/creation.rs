//! Operators that make tensors from shapes and numbers.

use registry_core::DType;
use registry_runtime::{Attrs, Tensor};

use super::call::required;
use super::tensors::{count, dims, length, lengths, positions};
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::{Result, invalid};
use crate::value::Value;

pub(super) const OPERATORS: &[Operator] = &[
    // Its value becomes one of the program's constants as the model loads.
    operator("Constant", "value value_float value_floats value_int value_ints", |c| c.values(0)),
    operator("ConstantOfShape", "value", |c| {
        let shape = lengths(&c.integers(0)?)?;
        match c.maybe(1)? {
            Some(value) => c.give_as(c.element(1)?, value.reshape([])?.broadcast_to(shape)?),
            None => c.give_as(ElementType::F32, c.device().zeros(DType::F32, shape)?),
        }
    })
    .exact(),
    operator("Shape", "start end", shape).exact(),
    operator("Size", "", |c| {
        Ok(vec![Value::host(ElementType::I64, 0, [count(c.shape(0)?) as i64])])
    })
    .exact(),
    operator("Range", "stash_type", range).exact(),
    operator("EyeLike", "dtype k", |c| {
        let ([rows, columns], k) =
            (dims(&c.tensor(0)?)?, c.int("k", 0)?.clamp(i32::MIN.into(), i32::MAX.into()));
        let (rows, columns) =
            (positions(c.device(), rows, 0, 2)?, positions(c.device(), columns, 1, 2)?);
        c.give_as(
            c.element_attribute("dtype", c.element(0)?)?,
            map!("b - a == c", rows, columns, k),
        )
    })
    .exact(),
    operator("Bernoulli", "dtype seed", |c| {
        let chances = c.wide(0)?;
        let draws = drawn(c, "random_uniform", chances.shape(), chances.dtype())?;
        c.give_as(c.element_attribute("dtype", c.element(0)?)?, draws.less(&chances)?)
    }),
    operator("RandomNormal", "dtype mean scale seed shape", |c| random(c, true)),
    operator("RandomNormalLike", "dtype mean scale seed", |c| random(c, true)).exact(),
    operator("RandomUniform", "dtype high low seed shape", |c| random(c, false)),
    operator("RandomUniformLike", "dtype high low seed", |c| random(c, false)).exact(),
];

fn shape(c: &Call<'_>) -> Outputs {
    let shape = c.shape(0)?;
    let rank = shape.len() as i64;
    let bound = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let (start, end) = (bound(c.int("start", 0)?), bound(c.int("end", rank)?));
    Ok(vec![Value::host(
        ElementType::I64,
        1,
        shape[start..end.max(start)].iter().map(|&it| it as i64),
    )])
}

fn range(c: &Call<'_>) -> Outputs {
    let element = c.element(0)?;
    let steps = if c.number(2)? == 0.0 {
        return invalid("`delta` is 0");
    } else if element.is_float() {
        ((c.number(1)? - c.number(0)?) / c.number(2)?).ceil() as i64
    } else {
        let [start, limit, delta] = [c.integer(0)?, c.integer(1)?, c.integer(2)?].map(i128::from);
        ((limit - start + delta - delta.signum()) / delta).clamp(0, i64::MAX.into()) as i64
    };
    let steps = length(steps.max(0))?;
    if Value::fits_host(element, &[steps]) {
        let (start, delta) = (c.integer(0)?, c.integer(2)?);
        return Ok(vec![Value::host(
            element,
            1,
            (0..steps as i64).map(|at| start.wrapping_add(at.wrapping_mul(delta))),
        )]);
    }
    // Every value lies between the start and the limit, so the dtype must hold both.
    let (start, _, delta) = (c.wide(0)?.reshape([])?, c.tensor(1)?, c.wide(2)?.reshape([])?);
    c.give(map!(
        "a * b + c",
        positions(c.device(), steps, 0, 1)?.cast(start.dtype())?,
        delta,
        start
    ))
}

/// A node with a seed gives the same numbers in each run, and one without gives new ones.
fn drawn(c: &Call<'_>, op: &str, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let seed = match c.maybe_float("seed")? {
        Some(seed) => (seed as f32).to_bits(),
        None => c.driven().map(|()| fastrand::u32(..))?,
    };
    let attrs = Attrs::new().with("shape", shape).with("dtype", dtype).with("seed", seed);
    Ok(c.device().run(op, &[], &attrs)?.swap_remove(0))
}

fn random(c: &Call<'_>, is_normal: bool) -> Outputs {
    let (shape, own) = match c.optional(0) {
        Some(like) => (like.shape().to_vec(), like.element),
        None => (lengths(&required(c.ints("shape")?, "shape")?)?, ElementType::F32),
    };
    let (op, start, scale) = match is_normal {
        true => ("random_normal", c.float("mean", 0.0)?, c.float("scale", 1.0)?),
        false => {
            ("random_uniform", c.float("low", 0.0)?, c.float("high", 1.0)? - c.float("low", 0.0)?)
        }
    };
    let element = c.element_attribute("dtype", own)?;
    c.give_as(element, map!("a * b + c", drawn(c, op, &shape, c.held(element)?)?, scale, start))
}
