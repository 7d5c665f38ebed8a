//! Softmax and the norms, each as one module so that XLA fuses its passes.

use registry_core::{DType, Reducer};

use super::value::Value;

pub fn softmax(x: Value<'_>, axis: usize, log: bool) -> Value<'_> {
    let (x, axes) = (x.widen(), [axis]);
    let shifted = x - x.combine(Reducer::Max, &axes).spread(x, &axes);
    let weights = shifted.unary("exponential");
    let total = weights.combine(Reducer::Sum, &axes);
    if log {
        shifted - total.unary("log").spread(x, &axes)
    } else {
        weights / total.spread(x, &axes)
    }
}

/// `layer_norm` if there is a bias, else `rms_norm`, of `f32` or a half type.
///
/// The statistics are in `f64`, where no square overflows. They are those of each element's distance
/// from the first of its row. So one pass gives both, with little to cancel, and a constant row
/// gives exactly zero.
pub fn norm<'m>(x: Value<'m>, weight: Value<'m>, bias: Option<Value<'m>>, eps: f64) -> Value<'m> {
    let len = weight.count();
    let shape = [x.count() / len, len];
    let mut rows = x.reshape(&shape).widen().convert(DType::F64);
    let per_row = |value: Value<'m>| value.broadcast(&shape, &[0]);
    let per_column = |value: Value<'m>| value.flatten().convert(DType::F32).broadcast(&shape, &[1]);
    let mean = |of: Value<'m>| {
        let total = of.combine(Reducer::Sum, &[1]);
        total / total.float(len as f64)
    };

    if bias.is_some() {
        rows = rows - per_row(rows.slice(1, 0, 1).flatten());
    }
    let mut variance = mean(rows * rows);
    if bias.is_some() {
        let centre = mean(rows);
        variance = (variance - centre * centre).binary("maximum", variance.float(0.0));
        rows = rows - per_row(centre);
    }
    let standard = rows * per_row((variance + variance.float(eps)).unary("rsqrt"));
    let scaled = standard.convert(DType::F32) * per_column(weight);
    bias.map_or(scaled, |bias| scaled + per_column(bias))
}
