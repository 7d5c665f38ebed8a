//! Attention, with and without a key-value cache.

use registry_core::DType;
use registry_runtime::Tensor;

use super::{not_giving, plus, without};
use crate::operators::attention::{Attention, limited, merge_heads, rotated, split_heads};
use crate::operators::tensors::{
    along, dims, joined, length, lengths, padded, part, picked, positions, stacked,
};
use crate::operators::{Call, Operator, Outputs, operator};
use crate::stop::{Result, invalid, unsupported};

pub(in crate::operators) const OPERATORS: &[Operator] = &[
    operator(
        "com.microsoft.Attention",
        "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 qkv_hidden_sizes scale unidirectional",
        projected,
    ),
    operator(
        "com.microsoft.MultiHeadAttention",
        "mask_filter_value num_heads scale unidirectional",
        multi_head,
    ),
    operator(
        "com.microsoft.GroupQueryAttention",
        "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax=0|-1 softcap qk_output=0",
        grouped,
    ),
    operator(
        "com.microsoft.RotaryEmbedding",
        "interleaved is_packed_batching=0 num_heads rotary_embedding_dim",
        rotary,
    ),
];

fn scale(c: &Call<'_>) -> Result<Option<f64>> {
    Ok(c.maybe_float("scale")?.filter(|&scale| scale != 0.0))
}

/// Attention with the inputs at these positions as its mask of keys and its bias.
fn attend(c: &Call<'_>, operands: [Tensor; 3], mask: usize, bias: usize) -> Result<Tensor> {
    let ([batch, _, queries, _], [_, _, keys, _]) = (dims(&operands[0])?, dims(&operands[1])?);
    let mut added = c.maybe(bias)?;
    if let Some(mask) = c.maybe(mask)? {
        let seen = match *mask.shape() {
            [len] if len == batch => {
                positions(c.device(), keys, 3, 4)?.less(&along(&mask, 0, 4)?)?
            }
            [_, _] => op!("gt", mask.reshape([batch, 1, 1, keys])?, 0),
            [_, _, _] => op!("gt", mask.reshape([batch, 1, queries, keys])?, 0),
            _ => return unsupported(format!("a mask of {:?} is not supported", mask.shape())),
        };
        let filter = map!(
            "where(a, 0, b)",
            seen,
            c.device().scalar(c.float("mask_filter_value", -10000.0)? as f32)?
        );
        let filter = filter.cast(operands[0].dtype())?;
        added = Some(added.map_or(Ok(filter.clone()), |bias| bias.add(&filter))?);
    }
    let is_causal = c.flag("unidirectional", false)?;
    merge_heads(
        &Attention { operands, mask: added, is_causal, scale: scale(c)?, softcap: 0.0 }.result()?,
    )
}

fn projected(c: &Call<'_>) -> Outputs {
    without(c, 6..c.inputs.len())?;
    let (all, heads) =
        (plus(c, c.tensor(0)?.matmul(&c.tensor(1)?)?, 2)?, c.positive("num_heads", None)?);
    let third = dims::<3>(&all)?[2] / 3;
    let [q, k, v] =
        c.ints("qkv_hidden_sizes")?.map_or(Ok(vec![third; 3]), |sizes| lengths(&sizes))?[..]
    else {
        return invalid("`qkv_hidden_sizes` must have three numbers");
    };
    let share = |start, len| split_heads(&part(&all, 2, start, len)?, heads);
    let (q, mut k, mut v) = (share(0, q)?, share(q, k)?, share(q + k, v)?);
    if let Some(past) = c.maybe(4)? {
        dims::<5>(&past)?;
        (k, v) = (joined(&[picked(&past, 0, 0)?, k], 2)?, joined(&[picked(&past, 0, 1)?, v], 2)?);
    }
    let mut outputs = c.give(attend(c, [q, k.clone(), v.clone()], 3, 5)?)?;
    if c.wants(1) {
        outputs.push(c.like(stacked(&[k, v], 0)?)?);
    }
    Ok(outputs)
}

fn multi_head(c: &Call<'_>) -> Outputs {
    without(c, 8..c.inputs.len())?;
    not_giving(c, &[3])?;
    if c.optional(2).is_none() || c.shape(0)?.len() != 3 {
        return unsupported("packed queries, keys and values are not supported");
    }
    let (heads, width) = (c.positive("num_heads", None)?, c.shape(0)?[2]);
    let operand = |input: usize| {
        let mut x = c.tensor(input)?;
        if let (Some(bias), &[_, _, len]) = (c.maybe(3)?, x.shape()) {
            x = x.add(&part(&bias, 0, input * width, len)?)?;
        }
        let x = if x.shape().len() == 4 { x } else { split_heads(&x, heads)? };
        c.maybe(5 + input)?
            .filter(|_| input > 0)
            .map_or(Ok(x.clone()), |past| joined(&[past, x], 2))
    };
    let (k, v) = (operand(1)?, operand(2)?);
    Ok(vec![c.like(attend(c, [operand(0)?, k.clone(), v.clone()], 4, 5)?)?, c.like(k)?, c.like(v)?])
}

/// The cosines and sines at `places [batch, steps]`, from the tables at this input and the next.
fn angles(c: &Call<'_>, input: usize, places: &Tensor) -> Result<[Tensor; 2]> {
    Ok([c.tensor(input)?.gather(places, 0)?, c.tensor(input + 1)?.gather(places, 0)?])
}

fn rotary(c: &Call<'_>) -> Outputs {
    let (x, places, [_, pairs]) = (c.tensor(0)?, c.tensor(1)?, dims(&c.tensor(2)?)?);
    let heads = match (x.shape(), length(c.int("num_heads", 0)?)?) {
        ([_, _, _, _], _) => x.clone(),
        (&[_, _, hidden], 0) => split_heads(&x, hidden / (2 * pairs).max(1))?,
        (_, heads) => split_heads(&x, heads)?,
    };
    // A single position is that of the first step.
    let places = match places.len() {
        1 => positions(c.device(), heads.shape()[2], 1, 2)?
            .cast(places.dtype())?
            .add(&places.reshape([])?)?,
        _ => places,
    };
    let pairs =
        Some(length(c.int("rotary_embedding_dim", 0)?)? / 2).filter(|&it| it > 0).unwrap_or(pairs);
    let [cos, sin] = angles(c, 2, &places)?.map(|table| part(&table, 2, 0, pairs));
    let y = rotated(&heads, [cos?, sin?], c.flag("interleaved", false)?)?;
    c.give(if x.shape().len() == 3 { merge_heads(&y)? } else { y })
}

/// Each sequence of a batch has a length of its own, and its new keys are the last within that.
fn grouped(c: &Call<'_>) -> Outputs {
    without(c, 11..c.inputs.len())?;
    not_giving(c, &[3])?;
    let (heads, groups) = (c.positive("num_heads", None)?, c.positive("kv_num_heads", None)?);
    let (mut q, mut k, v) = if c.optional(1).is_some() {
        (
            split_heads(&c.tensor(0)?, heads)?,
            split_heads(&c.tensor(1)?, groups)?,
            split_heads(&c.tensor(2)?, groups)?,
        )
    } else {
        let all = split_heads(&c.tensor(0)?, heads + 2 * groups)?;
        (
            part(&all, 1, 0, heads)?,
            part(&all, 1, heads, groups)?,
            part(&all, 1, heads + groups, groups)?,
        )
    };
    let ([batch, _, steps, _], total) = (dims(&q)?, length(c.integer(6)?)?);
    let used = op!("add", c.tensor(5)?.reshape([batch, 1, 1, 1])?, 1);
    // A first prompt is padded at its end.
    let start = if steps == total {
        c.device().zeros(DType::I32, [batch, 1, 1, 1])?
    } else {
        op!("sub", used, steps)
    };
    let query = start.add(&positions(c.device(), steps, 2, 4)?)?;
    if c.flag("do_rotary", false)? {
        let places = c.maybe(9)?.map_or_else(|| query.reshape([batch, steps]), Ok)?;
        let turned =
            |x: &Tensor| rotated(x, angles(c, 7, &places)?, c.flag("rotary_interleaved", false)?);
        (q, k) = (turned(&q)?, turned(&k)?);
    }
    let room = c.maybe(3)?.map_or(Ok(0), |past| dims::<4>(&past).map(|shape| shape[2]))?.max(total);
    let cached = |past, new: &Tensor| {
        let offsets = positions(c.device(), room, 2, 4)?.sub(&start)?;
        let placed = op!("take_along_axis", new, offsets.clip(0.0, steps as f64 - 1.0)?; axis = 2);
        let old = c.maybe(past)?.map_or_else(|| part(new, 2, 0, 0), Ok)?;
        let old = padded(&old, 2, [0, room.saturating_sub(dims::<4>(&old)?[2])], 0.0)?;
        Result::<_>::Ok(map!("a >= 0 && a < b", offsets, steps).select(&placed, &old)?)
    };
    let (k, v) = (cached(3, &k)?, cached(4, &v)?);
    let reach = Some(c.int("local_window_size", -1)?)
        .filter(|&size| size >= 0)
        .unwrap_or(i64::MAX)
        .min(i32::MAX.into());
    let seen = map!(
        "b <= a && b < c && a - b < d",
        query,
        positions(c.device(), total, 3, 4)?,
        used,
        reach
    );
    let operands = [q, part(&k, 2, 0, total)?, part(&v, 2, 0, total)?];
    let (mask, softcap) = (limited(c.maybe(10)?, seen)?, c.float("softcap", 0.0)?);
    let y = Attention { operands, mask, is_causal: false, scale: scale(c)?, softcap }.result()?;
    Ok(vec![c.like(merge_heads(&y)?)?, c.like(k)?, c.like(v)?])
}
