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

/// The dtype of a sum or a product of `dtype`.
pub fn total_dtype(dtype: DType) -> DType {
    match dtype {
        DType::U8 | DType::Bool => DType::U32,
        DType::I8 => DType::I32,
        _ => dtype,
    }
}

pub fn over_axes(op: &str, x: &Array, settings: &Settings) -> Expected {
    let axes = settings.axes("axes", x.rank()).unwrap_or((0..x.rank()).collect());
    let dtype = if matches!(op, "sum" | "prod") { total_dtype(x.dtype) } else { x.dtype };
    lanes(x, &axes, settings.flag("keepdims"), dtype, |lane| match op {
        "sum" => combine(Reducer::Sum, dtype, lane),
        "prod" => combine(Reducer::Product, dtype, lane),
        "var" => {
            let count = lane.len() as f64;
            let mean = Sum::of(lane.iter().map(|x| x.float())).value() / count;
            let squares = Sum::of(lane.iter().map(|x| (x.float() - mean).powi(2)));
            Estimate::relative(squares.value() / (count - settings.float("ddof", 0.0)).max(0.0))
        }
        "max" => combine(Reducer::Max, dtype, lane),
        "min" => combine(Reducer::Min, dtype, lane),
        _ => {
            let (sum, count) = (combine(Reducer::Sum, dtype, lane), lane.len() as f64);
            Estimate::new(sum.value.float() / count, sum.magnitude / count)
        }
    })
}

pub fn search(x: &Array, settings: &Settings, beats: fn(&Value, &Value) -> bool) -> Expected {
    let axes = settings.axes("axis", x.rank()).unwrap_or((0..x.rank()).collect());
    lanes(x, &axes, settings.flag("keepdims"), DType::I32, |lane| {
        Estimate::exact(Value::Int(best(lane, beats) as i64))
    })
}
