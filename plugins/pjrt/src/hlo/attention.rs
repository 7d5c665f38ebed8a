//! Attention as two matrix products round a masked softmax.

use registry_core::{Attr, DType, Faults, OpSpec, Reducer};

use super::linalg::dot;
use super::value::Value;

pub fn attention<'m>(op: &OpSpec, inputs: &[Value<'m>], scale: f64) -> Value<'m> {
    let given = |name| match op.attrs.get(name) {
        Some(&Attr::Input(position)) => inputs.get(position).copied(),
        _ => None,
    };
    let (q, k, mut v) = (inputs[0], inputs[1], inputs[2].widen());
    let (module, q_shape, k_shape) = (q.module, q.shape(), k.shape());
    let batch = q_shape.len() - 2;
    let (queries, keys) = (q_shape[batch], k_shape[batch]);

    // The heads of a group become more rows, so that keys and values aren't repeated.
    let rows = q_shape[batch - 1] / k_shape[batch - 1] * queries;
    let grouped = |width| [&k_shape[..batch], &[rows, width]].concat();
    let shape = [&q_shape[..=batch], &[keys]].concat();
    let scores = dot(q.reshape(&grouped(q_shape[batch + 1])), k, batch, batch + 1, false);
    let mut scores = scores.reshape(&shape);
    scores = scores * scores.float(scale);

    let unseen = scores.float(f64::NEG_INFINITY);
    match given("mask") {
        Some(mask) if mask.dtype() == DType::Bool => scores = mask.select(scores, unseen),
        Some(mask) => scores = scores + mask.widen(),
        None => {}
    }
    let key = module.iota(DType::I64, &shape, batch + 1);
    let mut length = module.bits(DType::I64, keys as u64);
    if let Some(kv_len) = given("kv_len") {
        let kv_len = kv_len.convert(DType::I64);
        let ok = kv_len.compare("GE", kv_len.int(0)) & kv_len.compare("LE", length);
        module.require(ok, Faults::INDEX_OUT_OF_RANGE);
        length = kv_len;
        scores = key.compare("LT", length.splat(&shape)).select(scores, unseen);
        // A weight of zero would not cancel a NaN in the unused part of a cache.
        let filled =
            module.iota(DType::I64, &v.shape(), batch).compare("LT", length.splat(&v.shape()));
        v = filled.select(v, v.float(0.0));
    }
    if op.flag("causal") {
        let lead = (length - length.int(queries as i64)).splat(&shape);
        let last_seen = module.iota(DType::I64, &shape, batch) + lead;
        scores = key.compare("LE", last_seen).select(scores, unseen);
    }

    let (scores, axes) = (scores.reshape(&grouped(keys)), [batch + 1]);
    let peak = scores.combine(Reducer::Max, &axes);
    let blind = peak.compare("EQ", peak.float(f64::NEG_INFINITY));
    let weights =
        (scores - blind.select(peak.float(0.0), peak).spread(scores, &axes)).unary("exponential");
    let total = weights.combine(Reducer::Sum, &axes);
    let mixed = dot(weights, v, batch, batch, false);
    blind.spread(mixed, &axes).select(mixed.float(0.0), mixed / total.spread(mixed, &axes))
}
