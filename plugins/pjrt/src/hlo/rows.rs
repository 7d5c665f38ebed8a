//! Softmax and the norms, each as one module so that XLA fuses its passes.

use registry_core::{DType, Reducer};

use super::expr::Operand;
use super::module::{Type, array, list};
use super::value::Value;

pub fn softmax(scores: Operand<'_>, axis: usize, log: bool) -> Value<'_> {
    let (x, axes) = (scores.value.widen(), [axis]);
    let shifted =
        Operand { value: x, ..scores }.opaque() - x.combine(Reducer::Max, &axes).spread(x, &axes);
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
/// The statistics are in `f64`, where no square overflows. A layer norm first subtracts one of the
/// row's own elements, so that a constant row gives exactly zero.
pub fn norm<'m>(x: Value<'m>, weight: Value<'m>, bias: Option<Value<'m>>, eps: f64) -> Value<'m> {
    let shape = [x.count() / weight.count(), weight.count()];
    let statistics =
        if x.module.target.is_gpu { statistics_on_gpu } else { statistics_in_one_pass };
    let (deviations, variance) = statistics(x.reshape(&shape), bias.is_some());
    let scale = (variance + variance.float(eps)).unary("rsqrt").spread(deviations, &[1]);
    let per_column = |value: Value<'m>| value.flatten().convert(DType::F32).broadcast(&shape, &[1]);
    let scaled = (deviations * scale).convert(DType::F32) * per_column(weight);
    bias.map_or(scaled, |bias| scaled + per_column(bias))
}

/// Each element's distance from its row's mean if `centres`, or else from zero, and the mean square
/// of those in each row. On a GPU, XLA makes one kernel of a chain of reductions like this.
fn statistics_on_gpu(x: Value<'_>, centres: bool) -> (Value<'_>, Value<'_>) {
    let mut rows = x.widen().convert(DType::F64);
    let len = rows.shape()[1] as f64;
    let mean = |of| {
        let total = Value::combine(of, Reducer::Sum, &[1]);
        total / total.float(len)
    };
    if centres {
        rows = rows - rows.combine(Reducer::Max, &[1]).spread(rows, &[1]);
        rows = rows - mean(rows).spread(rows, &[1]);
    }
    (rows, mean(rows * rows))
}

/// The same as one reduction of two sums. On the CPU, XLA stores all the terms of a plain sum before
/// it adds them, and not those of this one.
fn statistics_in_one_pass(x: Value<'_>, centres: bool) -> (Value<'_>, Value<'_>) {
    let (module, shape) = (x.module, x.shape());
    let mut rows = x.widen().convert(DType::F64);
    let means = |first, second| {
        let zero = module.bits(DType::F64, 0);
        let body =
            module.region(&vec![zero.ty(); 4], |sums| vec![sums[0] + sums[2], sums[1] + sums[3]]);
        let (operands, results) =
            ([first, second, zero, zero], vec![Type::new(DType::F64, &shape[..1]); 2]);
        let sums = module.op_with("reduce", &operands, &[body], &array("dimensions", [1]), results);
        [sums[0], sums[1]].map(|sum| sum / sum.float(shape[1] as f64))
    };
    if !centres {
        // Both are used, or XLA would make a plain sum of them.
        let [square, same] = means(rows * rows, rows * rows);
        return (rows, square.binary("maximum", same));
    }
    rows = rows - greater_of_first_two(x).widen().convert(DType::F64).spread(rows, &[1]);
    let [centre, square] = means(rows, rows * rows);
    let variance = (square - centre * centre).binary("maximum", centre.float(0.0));
    (rows - centre.spread(rows, &[1]), variance)
}

/// An element of each row of a matrix, read through a window. On the CPU, XLA keeps in memory what a
/// window reads. It would otherwise compute `x` again for each use, and with it a transformer's
/// whole residual stream.
fn greater_of_first_two(x: Value<'_>) -> Value<'_> {
    let (module, shape) = (x.module, x.shape());
    let lowest = module.bits(DType::F32, f32::NEG_INFINITY.to_bits().into()).convert(x.dtype());
    let body =
        module.region(&[lowest.ty(), lowest.ty()], |pair| vec![pair[0].binary("maximum", pair[1])]);
    let window = list([
        array("window_dimensions", [1, shape[1].min(2)]),
        array("window_strides", [1, shape[1]]),
    ]);
    let result = vec![Type::new(x.dtype(), &[shape[0], 1])];
    module.op_with("reduce_window", &[x, lowest], &[body], &window, result)[0].flatten()
}
