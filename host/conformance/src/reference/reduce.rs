//! Reductions.

use registry_core::{DType, Reducer};

use super::{Settings, Sum};
use crate::array::{Array, Value};
use crate::tolerance::{Estimate, Expected};

/// Applies `f` to each run of elements that differ only along `axes`.
pub fn lanes(
    x: &Array,
    axes: &[usize],
    keep: bool,
    dtype: DType,
    f: impl Fn(&[Value]) -> Estimate,
) -> Expected {
    let (gone, kept): (Vec<usize>, Vec<usize>) =
        (0..x.rank()).partition(|axis| axes.contains(axis));
    let shape: Vec<usize> = (0..x.rank())
        .filter_map(
            |axis| if axes.contains(&axis) { keep.then_some(1) } else { Some(x.shape[axis]) },
        )
        .collect();
    let len: usize = gone.iter().map(|&axis| x.shape[axis]).product();
    let items = x.permuted(&[kept, gone].concat()).items;
    let results = (0..shape.iter().product()).map(|lane: usize| f(&items[lane * len..][..len]));
    Array::new(dtype, &shape, results.collect())
}

/// The position of the first NaN, or else of the first value that `beats` all others.
fn best(lane: &[Value], beats: fn(&Value, &Value) -> bool) -> usize {
    let winner = |best, at| if beats(&lane[at], &lane[best]) { at } else { best };
    lane.iter().position(|value| value.is_nan()).unwrap_or_else(|| (0..lane.len()).fold(0, winner))
}

/// Combines values of `dtype`.
pub fn combine(reducer: Reducer, dtype: DType, lane: &[Value]) -> Estimate {
    let (floats, ints) = (lane.iter().map(|x| x.float()), lane.iter().map(|x| x.int()));
    Estimate::exact(match reducer {
        Reducer::Sum if dtype.is_float() => return Sum::of(floats).estimate(),
        Reducer::Product if dtype.is_float() => return Estimate::relative(floats.product()),
        Reducer::Sum => Value::Int(ints.fold(0, i64::wrapping_add)).cast(dtype),
        Reducer::Product => Value::Int(ints.fold(1, i64::wrapping_mul)).cast(dtype),
        Reducer::Max => lane[best(lane, Value::gt)],
        Reducer::Min => lane[best(lane, Value::lt)],
    })
}

pub fn over_axes(op: &str, x: &Array, settings: &Settings) -> Expected {
    let axes = settings.axes("axes", x.rank()).unwrap_or((0..x.rank()).collect());
    let counts = op == "sum" && matches!(x.dtype, DType::U8 | DType::Bool);
    let dtype = if counts { DType::U32 } else { x.dtype };
    lanes(x, &axes, settings.flag("keepdims"), dtype, |lane| match op {
        "sum" => combine(Reducer::Sum, dtype, lane),
        "max" => combine(Reducer::Max, dtype, lane),
        "min" => combine(Reducer::Min, dtype, lane),
        _ => {
            let (sum, count) = (combine(Reducer::Sum, dtype, lane), lane.len() as f64);
            Estimate::new(sum.value.float() / count, sum.magnitude / count)
        }
    })
}

pub fn argmax(x: &Array, settings: &Settings) -> Expected {
    let axes = settings.axes("axis", x.rank()).unwrap_or((0..x.rank()).collect());
    lanes(x, &axes, settings.flag("keepdims"), DType::I32, |lane| {
        Estimate::exact(Value::Int(best(lane, Value::gt) as i64))
    })
}
