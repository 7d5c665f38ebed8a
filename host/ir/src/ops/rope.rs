//! Rotary position embedding.

use std::f64::consts::TAU;

use registry_core::DType;

use super::{Attribute, Call, Op, Signature};
use crate::program::{Term, Val};
use crate::{Number, Result, Type};

const ATTRIBUTES: &[Attribute] = &[
    Attribute::new("theta", "10000"),
    Attribute::new("layout", "half"),
    Attribute::new("offset", "0").or_tensor(),
];

pub(super) const OPS: &[Op] = &[Op {
    name: "rope",
    summary: "Rotates pair `i` of each row of `x [.., rows, d]` by `(offset + row) * theta^(-2i/d)`. \
              `layout` pairs the two halves of a row \
              (`half`) or its neighbours (`interleaved`).",
    attributes: ATTRIBUTES,
    shape,
    decompose: |call| rotate(call, 1.0),
    ..Op::BASE
}];

pub(super) const BACKWARD: &[Op] = &[Op {
    name: "rope_backward",
    summary: "The gradient of `rope`: the opposite rotation.",
    inputs: &["grad"],
    attributes: ATTRIBUTES,
    shape,
    decompose: |call| rotate(call, -1.0),
    ..Op::BASE
}];

/// The host makes a table with an entry for each pair.
const MAX_WIDTH: usize = 1 << 24;
const LAYOUTS: &[&str] = &["half", "interleaved"];

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let [x] = signature.data()?;
    signature.expect_rank("x", x, 2)?;
    let width = x.shape[x.rank() - 1];
    if width % 2 != 0 || width > MAX_WIDTH {
        return Err(signature.shape_error(format!(
            "the last axis of {:?} must be even, and at most {MAX_WIDTH}",
            x.shape
        )));
    }
    signature.float_where("theta", "positive", |theta| theta > 0.0)?;
    signature.choice("layout", LAYOUTS)?;
    if signature.tensor("offset").is_none() {
        signature.float_where("offset", "within the range of i64", |offset| {
            offset.abs() < 2f64.powi(63)
        })?;
    }
    Ok(vec![x.clone()])
}

/// The offset as the high and low words of a 64-bit integer, and a fraction in `f32`.
fn split_offset<'c>(call: &'c Call<'c>) -> Result<[Term<'c>; 3]> {
    let (word, no_fraction) =
        (|term: Term<'c>| term.cast(DType::U32), call.constant(DType::F32, 0.0));
    let Some(offset) = call.tensor("offset").map(|offset| call.load(offset)) else {
        let (whole, fraction) = match call.signature.number("offset")? {
            Number::Int(whole) => (whole, 0.0),
            other => (other.to_f64().floor() as i64, other.to_f64().rem_euclid(1.0)),
        };
        let [high, low] =
            [whole >> 32, whole].map(|word| call.scalar(DType::U32, word as u32 as usize));
        return Ok([high, low, call.scalar(DType::F32, fraction)]);
    };
    Ok(match offset.dtype {
        DType::I64 => [word(offset >> 32.0), word(offset), no_fraction],
        DType::I32 => [word(offset >> 31.0), word(offset), no_fraction],
        DType::U32 | DType::Bool => [word(offset).like(0.0), word(offset), no_fraction],
        _ => {
            // The magnitude splits exactly, and is then negated as a 64-bit integer.
            let (whole, radix) = (offset.floor(), 2f64.powi(32));
            let high = (whole.abs() * (1.0 / radix)).floor();
            let (high, low, is_negative) =
                (word(high), word(whole.abs() - high * radix), whole.lt(0.0));
            let negated_high = !high + word(low.eq(0.0));
            let fraction = (offset - whole).cast(DType::F32);
            [is_negative.select(negated_high, high), is_negative.select(0.0 - low, low), fraction]
        }
    })
}

/// The angle for each row, on axis 0, and each of `half` pairs, on `pair_axis`.
///
/// In `f32`, a position times a frequency has an error that grows with the position. So each frequency
/// is held as a 64-bit fraction of a turn, and multiplied in integers, where whole turns wrap away.
fn angle<'c>(call: &'c Call<'c>, half: usize, pair_axis: usize) -> Result<Term<'c>> {
    let (theta, row) = (call.signature.float("theta")?, call.index(DType::U32, 0));
    if call.inputs[0].dtype == DType::F64 {
        let pair = call.index(DType::U32, pair_axis).cast(DType::F64);
        let frequency = pair.scalar(theta).pow(-pair / pair.scalar(half));
        return Ok((call.number_term("offset", DType::F64)? + row.cast(DType::F64)) * frequency);
    }
    let words = (0..half).flat_map(|pair| {
        let frequency = theta.powf(-(pair as f64) / half as f64);
        let turns = ((frequency / TAU).fract() * 2f64.powi(64)) as u64;
        [(turns >> 32) as u32, turns as u32, (frequency as f32).to_bits()]
    });
    let table = call.reshape(&call.table(words.collect())?, &[half, 3])?;
    let [high, low, frequency] = [0, 1, 2].map(|word| {
        let column = table.narrow(1, word, 1);
        call.raw(&if pair_axis == 1 { column } else { column.transposed() })
    });
    // The high word of the 64-bit product, to within 2.
    let turns = |count: Term<'c>| {
        let halves = |word: Term<'c>| [word >> 16.0, word & 65535.0];
        let ([a, b], [c, d]) = (halves(count), halves(low));
        count * high + a * c + ((a * d) >> 16.0) + ((b * c) >> 16.0)
    };
    let [offset_high, offset_low, fraction] = split_offset(call)?;
    let turned = (offset_high * low + turns(offset_low) + turns(row)).cast(DType::I32);
    let frequency = frequency.bitcast(DType::F32);
    let wrapped = turned.cast(DType::F32) * (TAU / 2f64.powi(32)) + fraction * frequency;
    // A small angle is more accurate as a plain product.
    let position = offset_low.cast(DType::F32) + row.cast(DType::F32) + fraction;
    let is_small = offset_high.eq(0.0) & (position * frequency).lt(1.0);
    Ok(is_small.select(position * frequency, wrapped))
}

fn rotate(call: &Call<'_>, direction: f64) -> Result<Vec<Val>> {
    let [x] = call.first();
    let (leading, width) = (&x.shape()[..x.rank() - 1], x.shape()[x.rank() - 1]);
    let (wide, rows, half) = (x.dtype.widened(), leading[leading.len() - 1], width / 2);

    // The last axis splits in two: which pair, and which side of the pair.
    let (split, pair_axis, side_axis) = match call.signature.choice("layout", LAYOUTS)? {
        "half" => ([2, half], 2, 1),
        _ => ([half, 2], 1, 2),
    };
    let mut table = [rows, 1, 1];
    table[pair_axis] = half;
    let angle = angle(call, half, pair_axis)?;
    let (cos, sin) = (
        call.store_shared(wide, &table, angle.cos())?,
        call.store_shared(wide, &table, angle.sin())?,
    );

    let shape = [leading, &split].concat();
    let side = leading.len() - 1 + side_axis;
    let pairs = call.reshape(x, &shape)?;
    let turn = call.load(&pairs.reversed(side)) * call.load(&sin) * direction;
    let turn = call.index(DType::U32, side).eq(0.0).select(-turn, turn);
    let rotated = call.store(x.dtype, &shape, call.load(&pairs) * call.load(&cos) + turn)?;
    Ok(vec![call.reshape(&rotated, x.shape())?])
}
