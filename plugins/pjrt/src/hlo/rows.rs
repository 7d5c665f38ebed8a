//! Softmax and the norms, each as one module so that XLA fuses its passes.

use registry_core::Reducer;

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

/// `layer_norm` if there is a bias, else `rms_norm`.
pub fn norm<'m>(x: Value<'m>, weight: Value<'m>, bias: Option<Value<'m>>, eps: f64) -> Value<'m> {
    let (x, shape) = (x.widen(), x.shape());
    let axes: Vec<_> = (shape.len() - weight.shape().len()..shape.len()).collect();
    let mean = |of: Value<'m>| {
        let total = of.combine(Reducer::Sum, &axes);
        total / total.float(weight.count() as f64)
    };
    let per_column = |value: Value<'m>| value.convert(x.dtype()).broadcast(&shape, &axes);

    let centred = if bias.is_some() { x - mean(x).spread(x, &axes) } else { x };
    let variance = mean(centred * centred);
    let scale = (variance + variance.float(eps)).unary("rsqrt").spread(x, &axes);
    let scaled = centred * scale * per_column(weight);
    bias.map_or(scaled, |bias| scaled + per_column(bias))
}
