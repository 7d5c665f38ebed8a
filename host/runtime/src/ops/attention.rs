//! Scaled dot-product attention.

use registry_core::{Attr, DType};

use super::matmul::product;
use super::{Attribute, Call, Offer, Op};
use crate::Result;
use crate::program::Val;

pub(super) const OPS: &[Op] = &[Op {
    name: "attention",
    summary: "`softmax(scale * q kᵀ + mask) v` for `q [.., heads, m, d]`, `k [.., groups, n, d]` and \
              `v [.., groups, n, e]`. Heads share groups in turn, and `scale` defaults to `1/sqrt(d)`. A \
              `bool` mask attends where it is true. Keys from `kv_len` on are ignored. With `causal`, \
              the last query sees the last key. A query that sees no key gives zeros.",
    inputs: &["q", "k", "v", "mask?"],
    attributes: &[
        Attribute::bare("scale"),
        Attribute::bare("kv_len").or_tensor(),
        Attribute::new("causal", "false"),
    ],
    offer: Offer::Itself,
    sample: "2x16x64 2x16x64 2x16x64",
    build: attention,
    ..Op::BASE
}];

/// The op's normal form: every operand has a head axis and the same axes before it.
struct Operands<'a> {
    q: Val,
    k: Val,
    v: Val,
    mask: Option<Val>,
    kv_len: Option<&'a Val>,
    scale: f64,
    causal: bool,
}

fn attention(call: &Call<'_>) -> Result<Vec<Val>> {
    let operands = Operands::new(call)?;
    let Operands { q, k, v, .. } = &operands;
    let shape = [&q.shape()[..q.rank() - 1], &v.shape()[v.rank() - 1..]].concat();

    let mut inputs = vec![q.clone(), k.clone(), v.clone()];
    let mut attrs =
        vec![("scale", Attr::Float(operands.scale)), ("causal", Attr::Bool(operands.causal))];
    for (name, val) in [("mask", operands.mask.as_ref()), ("kv_len", operands.kv_len)] {
        if let Some(val) = val {
            attrs.push((name, Attr::Input(inputs.len())));
            inputs.push(val.clone());
        }
    }
    let result = match call.offer_one("attention", &inputs, attrs, q.dtype, &shape)? {
        Some(native) => native,
        None if shape.contains(&0) || v.is_empty() => call.zeros(q.dtype, &shape)?,
        None => call.reshape(&decompose(call, &operands)?, &shape)?,
    };
    let plain_matrices = call.inputs[..3].iter().all(|input| input.rank() == 2);
    Ok(vec![if plain_matrices { result.without_axes(&[0]) } else { result }])
}

impl<'a> Operands<'a> {
    fn new(call: &Call<'a>) -> Result<Self> {
        let given = call.data::<3>()?;
        for (name, val) in ["q", "k", "v"].into_iter().zip(given) {
            call.expect_rank(name, val, 2)?;
        }
        let [q, k, v] =
            given.map(|val| if val.rank() == 2 { val.insert_axis(0) } else { val.clone() });
        let tail = |val: &Val| [3, 2, 1].map(|back| val.shape()[val.rank() - back]);
        let ([heads, m, d], [key_groups, n, key_width], [value_groups, values, e]) =
            (tail(&q), tail(&k), tail(&v));
        let groups = call.broadcast_all([&[key_groups][..], &[value_groups]])?[0];
        let heads = if heads == 1 { groups } else { heads };
        if key_width != d || values != n || !heads.is_multiple_of(groups) {
            let [q, k, v] = given.map(Val::shape);
            let form = "[.., heads, m, d], [.., groups, n, d] and [.., groups, n, e], with groups dividing heads";
            return Err(call.shape_error(format!("q {q:?}, k {k:?} and v {v:?} must be {form}")));
        }
        if i32::try_from(m.max(n)).is_err() {
            return Err(
                call.shape_error(format!("{m} queries or {n} keys are more than i32 counts"))
            );
        }
        let batch = call.broadcast_all([&q, &k, &v].map(|val| &val.shape()[..val.rank() - 3]))?;
        let widen =
            |val: &Val, tail: [usize; 3]| call.broadcast(val, &[&batch[..], &tail].concat());
        let mask = call.inputs.get(3);
        if let Some(mask) = mask.filter(|mask| mask.dtype != DType::Bool) {
            call.shared_dtype([&q, mask])?;
        }

        let kv_len = call.tensor("kv_len").map(|val| call.indices("kv_len", val)).transpose()?;
        let keys = if kv_len.is_none() && call.attr("kv_len").is_some() {
            call.at_least("kv_len", 0)?
        } else {
            n
        };
        if keys > n {
            return Err(call.shape_error(format!("kv_len is {keys}, but there are {n} keys")));
        }
        let rows = batch.len() + 1;
        Ok(Self {
            q: widen(&q, [heads, m, d])?,
            k: widen(&k, [groups, n, d])?.narrow(rows, 0, keys),
            v: widen(&v, [groups, n, e])?.narrow(rows, 0, keys),
            mask: mask
                .map(|mask| widen(mask, [heads, m, n]))
                .transpose()?
                .map(|mask| mask.narrow(rows + 1, 0, keys)),
            kv_len,
            scale: if call.attr("scale").is_some() {
                call.float("scale")?
            } else {
                (d.max(1) as f64).sqrt().recip()
            },
            causal: call.flag("causal")?,
        })
    }
}

fn decompose(call: &Call<'_>, operands: &Operands<'_>) -> Result<Val> {
    let Operands { q, k, v, mask, kv_len, scale, causal } = operands;
    let (wide, head_axis) = (q.dtype.widened(), q.rank() - 3);
    let (groups, keys, queries) =
        (k.shape()[head_axis], k.shape()[head_axis + 1], q.shape()[head_axis + 1]);
    // The head axis splits into the group and the head within it.
    let grouped = |val: &Val| {
        let (before, after) = val.shape().split_at(head_axis);
        call.reshape(val, &[before, &[groups, after[0] / groups], &after[1..]].concat())
    };
    let (row_axis, key_axis) = (head_axis + 2, head_axis + 3);
    let index = |axis| call.index(DType::I32, axis);
    let length = match kv_len {
        Some(val) => call.bounded(val, keys).cast(DType::I32),
        None => call.scalar(DType::I32, keys),
    };

    let products = product(
        call,
        &grouped(&call.cast(q, wide)?)?,
        &grouped(&call.cast(k, wide)?)?.transposed(),
        false,
    )?;
    let shape = products.shape();
    let mut score = call.load(&products) * call.scalar(wide, *scale);
    if let Some(mask) = mask {
        let mask = call.load(&grouped(mask)?);
        score = if mask.dtype == DType::Bool {
            mask.select(score, f64::NEG_INFINITY)
        } else {
            score + mask
        };
    }
    if *causal {
        let last_seen = index(row_axis) + length - length.scalar(queries);
        score = index(key_axis).le(last_seen).select(score, f64::NEG_INFINITY);
    } else if kv_len.is_some() {
        score = index(key_axis).lt(length).select(score, f64::NEG_INFINITY);
    }
    let greatest = call.load(&call.greatest(shape, &[key_axis], score)?);
    let weights = call.store(
        wide,
        shape,
        (score - greatest.ne(f64::NEG_INFINITY).select(greatest, 0.0)).exp(),
    )?;
    let total = call.load(&call.sum(shape, &[key_axis], call.load(&weights))?);

    let values = match kv_len {
        // A weight of zero would not cancel a NaN in the unused part of a cache.
        Some(_) => {
            call.store(wide, v.shape(), index(head_axis + 1).lt(length).select(call.load(v), 0.0))?
        }
        None => call.cast(v, wide)?,
    };
    let mixed = product(call, &weights, &grouped(&values)?, false)?;
    call.store(q.dtype, mixed.shape(), total.ne(0.0).select(call.load(&mixed) / total, 0.0))
}
