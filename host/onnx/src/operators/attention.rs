//! Attention and its position embeddings.

use registry_core::DType;
use registry_runtime::{Attrs, Tensor};

use super::tensors::{
    along, dims, joined, length, moved, padded, part, picked, positions, repeated, stacked,
    unsqueezed, widened,
};
use super::{Call, Operator, Outputs, operator};
use crate::stop::{Result, invalid};

pub(super) const OPERATORS: &[Operator] = &[
    operator(
        "Attention",
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode=0|1|2|3 right_window_size scale \
         softcap softmax_precision",
        attention,
    ),
    operator("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", rotary),
    operator(
        "LinearAttention",
        "chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta v_num_heads",
        linear,
    ),
];

/// The last product of attention that an exporter wrote in pieces. After the product's own operands, its
/// inputs are the queries, the transposed keys, the scores' factor and divisor, and the mask.
pub(crate) static ATTENTION_IN_PIECES: Operator = operator("MatMul", "axis", in_pieces);

fn in_pieces(c: &Call<'_>) -> Outputs {
    let (weights, v, q, k) = (c.tensor(0)?, c.tensor(1)?, c.tensor(2)?, c.tensor(3)?);
    let rank = weights.shape().len();
    let outer = &weights.shape()[..rank.saturating_sub(2)];
    let is_batch =
        |x: &Tensor| x.shape().len() == rank && x.shape().starts_with(outer) && !x.is_empty();
    let is_number = |input| {
        c.optional(input)
            .is_none_or(|it| it.is_constant() && it.shape().iter().all(|&len| len == 1))
    };
    let suits = rank >= 3
        && c.axis(-1)? == rank - 1
        && [&q, &k, &v].into_iter().all(is_batch)
        && weights.shape()[rank - 2..] == [q.shape()[rank - 2], k.shape()[rank - 1]]
        && is_number(4)
        && is_number(5);
    let number = |input| c.optional(input).map_or(Ok(1.0), |_| c.number(input));
    let scale = if suits { Some(number(4)? / number(5)?) } else { None };
    if !scale.is_some_and(|scale| scale.is_normal() && scale > 0.0) {
        return c.give(weights.matmul(&v)?);
    }
    let (operands, mask) = ([q, moved(&k, rank - 1, rank - 2)?, v], c.maybe(6)?);
    c.give(Attention { operands, mask, is_causal: false, scale, softcap: 0.0 }.result()?)
}

/// `[batch, steps, heads * width]` as `[batch, heads, steps, width]`.
pub(super) fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let [batch, steps, hidden] = dims(x)?;
    Ok(x.reshape([batch, steps, heads, hidden / heads.max(1)])?.transpose(&[0, 2, 1, 3])?)
}

pub(super) fn merge_heads(x: &Tensor) -> Result<Tensor> {
    let [batch, heads, steps, width] = dims(x)?;
    Ok(x.transpose(&[0, 2, 1, 3])?.reshape([batch, steps, heads * width])?)
}

/// An input with a head axis. If it has none, the attribute `heads` counts them.
fn with_heads(c: &Call<'_>, input: usize, heads: &str) -> Result<Tensor> {
    let x = c.tensor(input)?;
    if x.shape().len() == 4 { Ok(x) } else { split_heads(&x, c.positive(heads, None)?) }
}

/// `mask`, further limited to where `allowed` is true. A mask is `bool`, or is added to the scores.
pub(super) fn limited(mask: Option<Tensor>, allowed: Tensor) -> Result<Option<Tensor>> {
    Ok(Some(match mask {
        None => allowed,
        Some(mask) if mask.dtype() == DType::Bool => mask.mul(&allowed)?,
        Some(mask) => op!("where", allowed, mask, f64::NEG_INFINITY),
    }))
}

/// Attention over operands that have a head axis.
pub(super) struct Attention {
    pub operands: [Tensor; 3],
    pub mask: Option<Tensor>,
    /// Whether the last query sees the last key, and each earlier query one key fewer.
    pub is_causal: bool,
    pub scale: Option<f64>,
    /// The bound of the scores, or 0 for none.
    pub softcap: f64,
}

impl Attention {
    pub fn result(&self) -> Result<Tensor> {
        if self.softcap > 0.0 {
            return Ok(self.stages()?.1);
        }
        let ([q, k, v], attrs) = (&self.operands, Attrs::new().with("causal", self.is_causal));
        let attrs = self.scale.into_iter().fold(attrs, |attrs, scale| attrs.with("scale", scale));
        Ok(q.apply("attention", &[k, v].into_iter().chain(&self.mask).collect::<Vec<_>>(), &attrs)?)
    }

    /// The scores when scaled, capped, masked and normalised, and then the result.
    fn stages(&self) -> Result<([Tensor; 4], Tensor)> {
        let [q, k, v] = &self.operands;
        let ([_, heads, queries, width], [_, groups, keys, _]) = (dims(q)?, dims(k)?);
        let shared = |x: &Tensor| repeated(&widened(x.clone())?, 1, heads / groups.max(1));
        let products = op!("matmul", widened(q.clone())?, shared(k)?; transpose_b = true);
        let scaled = op!("mul", products, self.scale.unwrap_or(1.0 / (width as f64).sqrt()));
        let capped = if self.softcap > 0.0 {
            map!("b * tanh(a / b)", scaled, self.softcap)
        } else {
            scaled.clone()
        };
        let mut mask = self.mask.clone();
        if self.is_causal {
            let (query, key) =
                (positions(q.device(), queries, 0, 2)?, positions(q.device(), keys, 1, 2)?);
            mask = limited(mask, map!("b - a <= c", query, key, keys as i64 - queries as i64))?;
        }
        let masked = match mask {
            None => capped.clone(),
            Some(mask) if mask.dtype() == DType::Bool => {
                op!("where", mask, capped, f64::NEG_INFINITY)
            }
            Some(mask) => capped.add(&widened(mask)?)?,
        };
        // A query that sees no key gives zeros.
        let weights =
            map!("where(b == -inf, 0, a)", masked.softmax(-1)?, masked.max_axes(&[-1], true)?);
        let result = weights.matmul(&shared(v)?.cast(weights.dtype())?)?.cast(q.dtype())?;
        Ok(([scaled, capped, masked, weights], result))
    }
}

fn attention(c: &Call<'_>) -> Outputs {
    let (q, new_keys) = (with_heads(c, 0, "q_num_heads")?, with_heads(c, 1, "kv_num_heads")?);
    let extended =
        |past, new: Tensor| c.maybe(past)?.map_or(Ok(new.clone()), |past| joined(&[past, new], 2));
    let (k, v) = (extended(4, new_keys.clone())?, extended(5, with_heads(c, 2, "kv_num_heads")?)?);
    let (queries, keys) = (q.shape()[2], k.shape()[2]);
    let past = keys - new_keys.shape()[2];

    let mut mask = c
        .maybe(3)?
        .map(|mask| if mask.dtype() == DType::Bool { Ok(mask) } else { mask.cast(q.dtype()) })
        .transpose()?;
    if let Some(short) = mask
        .clone()
        .filter(|mask| c.node.opset >= 24 && mask.shape().last().is_some_and(|&len| len < keys))
    {
        let (last, fill) = (
            short.shape().len() - 1,
            if short.dtype() == DType::Bool { 0.0 } else { f64::NEG_INFINITY },
        );
        mask = Some(padded(&short, last, [0, keys - short.shape()[last]], fill)?);
    }
    let (query, key) = (positions(c.device(), queries, 2, 4)?, positions(c.device(), keys, 3, 4)?);
    let used = c.maybe(6)?.map(|used| along(&used.cast(DType::I32)?, 0, 4)).transpose()?;
    // How far each key lies after the query's own position.
    let ahead = match &used {
        Some(used) => map!("b - a - (c - d)", query, key, used, queries),
        None => map!("b - a - c", query, key, past),
    };
    let is_aligned = used.is_none() && past + queries == keys;
    let is_causal = c.flag("is_causal", false)?;
    let reach = |name| c.int(name, -1).map(|size| (size >= 0).then_some(size.min(i32::MAX.into())));
    if let Some(most) = (is_causal && !is_aligned).then_some(0).or(reach("right_window_size")?) {
        mask = limited(mask, op!("le", ahead, most))?;
    }
    if let Some(most) = reach("left_window_size")? {
        mask = limited(mask, op!("ge", ahead, -most))?;
    }
    if let Some(used) = used {
        mask = limited(mask, key.less(&used)?)?;
    }

    let (scale, softcap) = (c.maybe_float("scale")?, c.float("softcap", 0.0)?);
    let operands = [q.clone(), k.clone(), v.cast(q.dtype())?];
    let attention =
        Attention { operands, mask, is_causal: is_causal && is_aligned, scale, softcap };
    let (scores, y) = match c.wants(3) {
        true => attention.stages().map(|(scores, y)| (Some(scores), y))?,
        false => (None, attention.result()?),
    };
    let y = if c.shape(0)?.len() == 3 { merge_heads(&y)? } else { y };
    let mut outputs = vec![c.like(y)?, c.like(k)?, c.typed(c.element(2)?, v)?];
    if let Some(scores) = scores {
        outputs.push(c.like(scores[c.int("qk_matmul_output_mode", 0)? as usize].clone())?);
    }
    Ok(outputs)
}

/// Rotates the first pairs of each row of `x [batch, heads, steps, width]` by angles whose cosines and
/// sines are `[batch, steps, pairs]`.
pub(super) fn rotated(x: &Tensor, [cos, sin]: [Tensor; 2], is_interleaved: bool) -> Result<Tensor> {
    let ([batch, heads, steps, width], [_, _, pairs], _) =
        (dims(x)?, dims(&cos)?, dims::<3>(&sin)?);
    let (axis, shape) = if is_interleaved { (4, [pairs, 2]) } else { (3, [2, pairs]) };
    let turned = part(x, 3, 0, 2 * pairs)?.reshape([batch, heads, steps, shape[0], shape[1]])?;
    let (a, b, cos, sin) = (
        picked(&turned, axis, 0)?,
        picked(&turned, axis, 1)?,
        unsqueezed(&cos, 1)?,
        unsqueezed(&sin, 1)?,
    );
    let halves = [map!("a * c - b * d", a, b, cos, sin), map!("a * d + b * c", a, b, cos, sin)];
    let turned = stacked(&halves, axis)?.reshape([batch, heads, steps, 2 * pairs])?;
    if 2 * pairs == width {
        Ok(turned)
    } else {
        joined(&[turned, part(x, 3, 2 * pairs, width - 2 * pairs)?], 3)
    }
}

fn rotary(c: &Call<'_>) -> Outputs {
    let x = with_heads(c, 0, "num_heads")?;
    let width = Some(length(c.int("rotary_embedding_dim", 0)?)?)
        .filter(|&it| it > 0)
        .unwrap_or(x.shape()[3]);
    let table = |input| {
        let all = c.tensor(input)?;
        part(&c.maybe(3)?.map_or(Ok(all.clone()), |at| all.gather(&at, 0))?, 2, 0, width / 2)
    };
    let y = rotated(&x, [table(1)?, table(2)?], c.flag("interleaved", false)?)?;
    c.give(if c.shape(0)?.len() == 3 { merge_heads(&y)? } else { y })
}

fn linear(c: &Call<'_>) -> Outputs {
    let (query_heads, key_heads) =
        (c.positive("q_num_heads", None)?, c.positive("kv_num_heads", None)?);
    let heads = Some(length(c.int("v_num_heads", 0)?)?).filter(|&it| it > 0).unwrap_or(key_heads);
    let input = |at, heads| split_heads(&c.tensor(at)?.cast(DType::F32)?, heads);
    let spread = |x: Tensor| repeated(&x, 1, heads / key_heads);
    let (q, k, v) =
        (spread(input(0, query_heads)?)?, spread(input(1, key_heads)?)?, input(2, heads)?);
    let ([batch, readers, steps, width], value_width) = (dims(&q)?, v.shape()[3]);
    let rule = c.text("update_rule", "gated_delta")?;
    if c.optional(4).is_some() != rule.contains("gated")
        || c.optional(5).is_some() != rule.contains("delta")
    {
        return invalid(format!("`decay` and `beta` don't suit the rule `{rule}`"));
    }
    let decay = c.optional(4).map(|_| input(4, heads)).transpose()?;
    let rate = c.maybe(5)?.map(|rate| input(5, dims::<3>(&rate)?[2])).transpose()?;
    let zeros = |shape: &[usize]| c.device().zeros(DType::F32, shape);
    let shape = [batch, heads, width, value_width];
    let mut state = c.maybe(3)?.map_or_else(|| zeros(&shape), |past| past.cast(DType::F32))?;
    let scale = c
        .maybe_float("scale")?
        .filter(|&scale| scale != 0.0)
        .unwrap_or(1.0 / (width as f64).sqrt());
    c.unrolled(steps)?;
    let (mut outputs, mut states) = (
        vec![zeros(&[batch, readers, 0, value_width])?],
        vec![zeros(&[batch, 0, heads, width, value_width])?],
    );
    for step in 0..steps {
        let column = |x: &Tensor| unsqueezed(&picked(x, 2, step)?, 3);
        if let Some(decay) = &decay {
            state = map!("a * exp(b)", state, column(decay)?);
        }
        let mut update = part(&v, 2, step, 1)?;
        if let Some(rate) = &rate {
            update =
                map!("c * (a - b)", update, part(&k, 2, step, 1)?.matmul(&state)?, column(rate)?);
        }
        state = map!("a + b * c", state, column(&k)?, update);
        let read =
            picked(&q, 2, step)?.reshape([batch, heads, readers / heads, width])?.matmul(&state)?;
        outputs.push(op!("mul", read, scale).reshape([batch, readers, 1, value_width])?);
        states.extend(c.wants(2).then(|| unsqueezed(&state, 1)).transpose()?);
    }
    let kept = c.optional(3).map_or(c.element(0), |past| Ok(past.element))?;
    Ok(vec![
        c.like(merge_heads(&joined(&outputs, 2)?)?)?,
        c.typed(kept, state)?,
        c.typed(kept, joined(&states, 1)?)?,
    ])
}
