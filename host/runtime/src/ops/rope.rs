//! Rotary position embedding.

use registry_core::DType;

use super::{Attribute, Call, Op};
use crate::Result;
use crate::program::Val;

const ATTRIBUTES: &[Attribute] = &[
    Attribute::new("theta", "10000"),
    Attribute::new("layout", "half"),
    Attribute::new("offset", "0").or_tensor(),
];

pub(super) const OPS: &[Op] = &[Op {
    name: "rope",
    summary: "Rotates pair `i` of each row of `x [.., rows, d]` by `(offset + row) * theta^(-2i/d)`, an \
              angle held in `f32` unless `x` is `f64`. `layout` pairs the two halves of a row \
              (`half`) or its neighbours (`interleaved`).",
    attributes: ATTRIBUTES,
    build: |call| rotate(call, 1.0),
    ..Op::BASE
}];

pub(super) const BACKWARD: &[Op] = &[Op {
    name: "rope_backward",
    summary: "The gradient of `rope`: the opposite rotation.",
    inputs: &["grad"],
    attributes: ATTRIBUTES,
    build: |call| rotate(call, -1.0),
    ..Op::BASE
}];

fn rotate(call: &Call<'_>, direction: f64) -> Result<Vec<Val>> {
    let [x] = call.data()?;
    call.expect_rank("x", x, 2)?;
    let (leading, width) = (&x.shape()[..x.rank() - 1], x.shape()[x.rank() - 1]);
    if width % 2 != 0 {
        return Err(call.shape_error(format!("the last axis of {:?} must be even", x.shape())));
    }
    let theta = call.float_where("theta", "positive", |theta| theta > 0.0)?;
    let (wide, rows, half) = (x.dtype.widened(), leading[leading.len() - 1], width / 2);

    // The last axis splits in two: which pair, and which side of the pair.
    let (split, pair_axis, side_axis) = match call.choice("layout", &["half", "interleaved"])? {
        "half" => ([2, half], 2, 1),
        _ => ([half, 2], 1, 2),
    };
    let mut table = [rows, 1, 1];
    table[pair_axis] = half;
    let index = |axis| call.index(DType::U32, axis).cast(wide);
    let frequency = call.scalar(wide, theta).pow(-index(pair_axis) / call.scalar(wide, half));
    let angle = (call.number_term("offset", wide)? + index(0)) * frequency;
    let (cos, sin) =
        (call.store(wide, &table, angle.cos())?, call.store(wide, &table, angle.sin())?);

    let shape = [leading, &split].concat();
    let side = leading.len() - 1 + side_axis;
    let pairs = call.reshape(x, &shape)?;
    let turn = call.load(&pairs.reversed(side)) * call.load(&sin) * direction;
    let turn = call.index(DType::U32, side).eq(0.0).select(-turn, turn);
    let rotated = call.store(x.dtype, &shape, call.load(&pairs) * call.load(&cos) + turn)?;
    Ok(vec![call.reshape(&rotated, x.shape())?])
}
