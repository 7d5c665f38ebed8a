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
/// The statistics are in `f64`, where no square overflows. They are those of each element's distance
/// from one of its row. So one pass gives both, with little to cancel, and a constant row
/// gives exactly zero.
pub fn norm<'m>(x: Value<'m>, weight: Value<'m>, bias: Option<Value<'m>>, eps: f64) -> Value<'m> {
    let len = weight.count();
    let shape = [x.count() / len, len];
    let x = x.reshape(&shape);
    let mut rows = x.widen().convert(DType::F64);
    let per_row = |value: Value<'m>| value.broadcast(&shape, &[0]);
    let per_column = |value: Value<'m>| value.flatten().convert(DType::F32).broadcast(&shape, &[1]);

    let means = |terms| row_sums(terms).map(|sum: Value<'m>| sum / sum.float(len as f64));
    let variance = if bias.is_some() {
        rows = rows - per_row(one_of_each_row(x).widen().convert(DType::F64));
        let [centre, square] = means([rows, rows * rows]);
        rows = rows - per_row(centre);
        (square - centre * centre).binary("maximum", centre.float(0.0))
    } else {
        // Both are used, or XLA would make a plain sum of them.
        let [square, same] = means([rows * rows; 2]);
        square.binary("maximum", same)
    };
    let standard = rows * per_row((variance + variance.float(eps)).unary("rsqrt"));
    let scaled = standard.convert(DType::F32) * per_column(weight);
    bias.map_or(scaled, |bias| scaled + per_column(bias))
}

/// Any one element of each row of a matrix.
fn one_of_each_row(x: Value<'_>) -> Value<'_> {
    let (module, shape) = (x.module, x.shape());
    if module.target.is_gpu {
        return x.slice(1, 0, 1).flatten();
    }
    // The greater of the first two. On the CPU, XLA keeps in memory what a window reads. It would
    // otherwise compute `x` again for each use, and with it a transformer's whole residual stream.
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

/// The sum of each row of two `f64` matrices, in any order.
fn row_sums(terms: [Value<'_>; 2]) -> [Value<'_>; 2] {
    let module = terms[0].module;
    if module.target.is_gpu {
        return terms.map(|terms| terms.combine(Reducer::Sum, &[1]));
    }
    // On the CPU, XLA stores all the terms of a plain sum before it adds them, and not of this one.
    let zero = module.bits(DType::F64, 0);
    let body =
        module.region(&vec![zero.ty(); 4], |sums| vec![sums[0] + sums[2], sums[1] + sums[3]]);
    let results = vec![Type::new(DType::F64, &terms[0].shape()[..1]); 2];
    let operands = [terms[0], terms[1], zero, zero];
    let sums = module.op_with("reduce", &operands, &[body], &array("dimensions", [1]), results);
    [sums[0], sums[1]]
}
