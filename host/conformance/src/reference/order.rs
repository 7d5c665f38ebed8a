//! Ops that depend on the order along an axis: prefix sums, sorting and selection.

use std::cmp::Ordering;

use registry_core::{DType, Reducer};

use super::reduce::{combine, total_dtype};
use super::{Settings, Sum};
use crate::array::{Array, Value};
use crate::tolerance::{Estimate, Expected};

/// Replaces each lane along the attribute `axis` by the `len` elements that `f` makes of it.
fn relaned(
    x: &Array,
    settings: &Settings,
    dtype: DType,
    len: Option<usize>,
    f: impl Fn(&[Value]) -> Vec<Estimate>,
) -> Expected {
    let (axis, last) = (settings.axis(-1, x.rank()), x.rank() - 1);
    let Array { mut shape, items, .. } = x.swapped(axis, last);
    let (old, new) = (shape[last], len.unwrap_or(shape[last]));
    shape[last] = new;
    let lanes = items.chunks(old.max(1)).flat_map(|lane| f(lane).into_iter().take(new));
    Array::new(dtype, &shape, lanes.collect()).swapped(axis, last)
}

pub fn cumsum(x: &Array, settings: &Settings) -> Expected {
    let dtype = total_dtype(x.dtype);
    let x = if settings.ints("axis").is_some() { x } else { &x.reshaped(&[x.items.len()]) };
    relaned(x, settings, dtype, None, |lane| {
        let mut order: Vec<usize> = (0..lane.len()).collect();
        if settings.flag("reverse") {
            order.reverse();
        }
        let (mut sum, mut total) = (Sum::default(), Estimate::exact(Value::of(dtype, 0.0)));
        let mut sums = vec![total; lane.len()];
        for at in order {
            let before = total;
            sum.add(lane[at].float());
            total = match dtype.is_float() {
                true => sum.estimate(),
                false => combine(Reducer::Sum, dtype, &[total.value, lane[at]]),
            };
            sums[at] = if settings.flag("exclusive") { before } else { total };
        }
        sums
    })
}

/// The values and the positions that `sort`, `argsort` and `topk` give.
pub fn sorted(x: &Array, settings: &Settings, descending: bool) -> [Expected; 2] {
    let compare = |a: Value, b: Value| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    let order = |lane: &[Value]| {
        let mut order: Vec<usize> = (0..lane.len()).collect();
        let direction = if descending { Ordering::reverse } else { std::convert::identity };
        order.sort_by(|&a, &b| direction(compare(lane[a], lane[b])));
        order.into_iter()
    };
    let k = settings.ints("k").map(|k| k[0] as usize);
    [
        relaned(x, settings, x.dtype, k, |lane| {
            order(lane).map(|at| Estimate::exact(lane[at])).collect()
        }),
        relaned(x, settings, DType::I32, k, |lane| {
            order(lane).map(|at| Estimate::exact(Value::Int(at as i64))).collect()
        }),
    ]
}
