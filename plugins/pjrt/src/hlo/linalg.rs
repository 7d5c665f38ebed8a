//! Matrix products and convolutions.

use registry_core::{Attr, DType, DeviceError, OpSpec, OperandSpec, Reducer};

use super::module::{Type, array, list};
use super::value::Value;

/// From this many multiplications, the best algorithm repays the search for it.
const WORTH_TUNING: usize = 1 << 30;

/// Whether a product is that large.
pub fn is_worth_tuning(op: &OpSpec) -> bool {
    let k = op.inputs[0].shape.last().copied().unwrap_or(1);
    op.outputs[0].len().saturating_mul(k) >= WORTH_TUNING
}

/// The longest sum that is left to a GPU library's blocked product or convolution.
const LONGEST_BLOCKED_SUM: usize = 1 << 14;
/// The same for the CPU library, which adds thousands of terms in sequence even in those.
const LONGEST_CPU_SUM: usize = 512;
/// The same where XLA adds the terms one after another, as it does for an output of a few elements,
/// and on the CPU for a product with a vector.
const LONGEST_PLAIN_SUM: usize = 256;
const FEW_ELEMENTS: usize = 256;
const SHORTEST_PART: usize = 64;

fn longest_sum(is_gpu: bool) -> usize {
    if is_gpu { LONGEST_BLOCKED_SUM } else { LONGEST_CPU_SUM }
}

/// Whether a product is a few very long sums, which run best as a reduction.
pub fn is_long_vector_product(op: &OpSpec) -> bool {
    match (&op.inputs[0].shape[..], &op.inputs[1].shape[..]) {
        (&[.., m, k], &[.., n]) => k > 4 * LONGEST_BLOCKED_SUM && m.min(n) == 1,
        _ => false,
    }
}

/// Whether a convolution has such long sums that it is more accurate as a matrix product.
pub fn is_long_window(op: &OpSpec, is_gpu: bool) -> bool {
    op.inputs[1].shape[1..].iter().product::<usize>() > longest_sum(is_gpu)
}

/// The length of the parts that a float product's inner axis is cut into, if it is too long to sum
/// accurately in one. This is split-K: the parts' products are then added as a reduction.
fn part_len([m, k, n]: [usize; 3], is_gpu: bool) -> Option<usize> {
    let is_plain = if m.min(n) == 1 { !is_gpu } else { m.saturating_mul(n) <= FEW_ELEMENTS };
    // From this length on, the parts' products take no more memory than the operands.
    let part = (m.saturating_mul(n) / (m + n)).next_power_of_two().max(SHORTEST_PART);
    if is_plain {
        return (k > LONGEST_PLAIN_SUM).then_some(part);
    }
    if is_gpu {
        return (k > LONGEST_BLOCKED_SUM.max(8 * part)).then_some(2 * part);
    }
    // The parts' products may take about four times the operands' memory. Even parts need the least padding.
    let part = (2 * part).min(LONGEST_CPU_SUM).max(part / 4);
    (k > LONGEST_CPU_SUM.max(part)).then(|| k.div_ceil(k.div_ceil(part)))
}

/// Without this attribute, GPUs round `f32` operands to TF32. `HIGH` allows just that.
fn precision(tf32: bool) -> String {
    let level = if tf32 { "HIGH" } else { "HIGHEST" };
    format!("precision_config = [#stablehlo<precision {level}>, #stablehlo<precision {level}>]")
}

/// Contracts the last axis of `a` with axis `along` of `b`. Both begin with `batch` shared axes, and
/// `b` has one axis besides. Half types accumulate in `f32`, which is then the result's type.
pub fn dot<'m>(a: Value<'m>, b: Value<'m>, batch: usize, along: usize, tf32: bool) -> Value<'m> {
    let (a_shape, last) = (a.shape(), a.shape().len() - 1);
    let (m, k) = (a_shape[batch..last].iter().product(), a_shape[last]);
    let n = b.shape()[if along == batch { batch + 1 } else { batch }];
    let part = part_len([m, k, n], a.module.target.is_gpu).filter(|_| a.dtype().is_float());
    let Some(part) = part else { return whole_dot(a, b, batch, along, tf32) };

    // The parts become one more batch axis.
    let parts = k.div_ceil(part);
    let cut = |value: Value<'m>, axis: usize| {
        let mut shape = value.shape();
        shape.splice(axis..=axis, [parts, part]);
        let order: Vec<_> =
            (0..batch).chain([axis]).chain(batch..axis).chain(axis + 1..shape.len()).collect();
        value.window(axis, 0, parts * part).reshape(&shape).transpose(&order)
    };
    let products = whole_dot(cut(a, last), cut(b, along), batch + 1, along + 1, tf32);
    // XLA would otherwise see that this is one product.
    products.opaque().combine(Reducer::Sum, &[batch])
}

fn whole_dot<'m>(a: Value<'m>, b: Value<'m>, batch: usize, along: usize, tf32: bool) -> Value<'m> {
    let mut shape = a.shape();
    let last = shape.len() - 1;
    shape[last] = b.shape()[if along == batch { batch + 1 } else { batch }];
    let batch = list(0..batch);
    let attributes = format!(
        "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [{batch}], \
         rhs_batching_dimensions = [{batch}], lhs_contracting_dimensions = [{last}], \
         rhs_contracting_dimensions = [{along}]>, {}",
        precision(tf32)
    );
    a.module.op("dot_general", &[a, b], &attributes, Type::new(a.dtype().widened(), &shape))
}

/// Batch axes of `b` that only repeat it are dropped from the end, so that `a`'s become more rows.
/// XLA would otherwise make the copies.
pub fn without_repeats(b: &OperandSpec) -> OperandSpec {
    let mut b = b.clone();
    while let Some(axis) = b.shape.len().checked_sub(3) {
        if b.shape[axis] > 1 && b.strides[axis] != 0 {
            break;
        }
        b.shape.remove(axis);
        b.strides.remove(axis);
    }
    b
}

pub fn matmul<'m>(op: &OpSpec, a: Value<'m>, b: Value<'m>) -> Value<'m> {
    let batch = b.shape().len() - 2;
    let (k, n) = (b.shape()[batch], b.shape()[batch + 1]);
    // XLA adds the products of contiguous rows and a vector in SIMD lanes, which are blocks too.
    let is_blocked = n == 1
        && op.inputs[0].is_contiguous()
        && k <= longest_sum(a.module.target.is_gpu)
        && a.count() > 3 * b.count();
    let product = if is_blocked { whole_dot } else { dot };
    let [a, b] = [a, b].map(|value| opaque_if_single(value.convert(operand_type(value)), k));
    opaque_if_single(product(a, b, batch, batch, op.flag("tf32")), k)
}

/// XLA turns a sum of one term into a multiplication, which it would then rewrite together with the
/// arithmetic around it.
fn opaque_if_single(value: Value<'_>, terms: usize) -> Value<'_> {
    if terms == 1 { value.opaque() } else { value }
}

fn operand_type(value: Value<'_>) -> DType {
    if value.dtype().is_float() { value.dtype() } else { value.dtype().widened() }
}

pub fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// `x` is NCHW and `weight` OIHW.
pub fn conv2d<'m>(op: &OpSpec, x: Value<'m>, weight: Value<'m>) -> Result<Value<'m>, DeviceError> {
    let pair = |name, default| match op.attrs.get(name) {
        None => Ok([default; 2]),
        Some(Attr::Ints(pair)) if pair.len() == 2 => Ok([pair[0], pair[1]]),
        Some(_) => {
            Err(DeviceError::Unsupported(format!("conv2d whose `{name}` isn't two integers")))
        }
    };
    let [rows, columns] = pair("padding", 0)?;
    let attributes = list([
        array("window_strides", pair("stride", 1)?),
        format!("padding = dense<[[{rows}, {rows}], [{columns}, {columns}]]> : tensor<2x2xi64>"),
        array("rhs_dilation", pair("dilation", 1)?),
        "dimension_numbers = #stablehlo.conv<[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]>".into(),
        format!("feature_group_count = {} : i64", op.int("groups").unwrap_or(1)),
        "batch_group_count = 1 : i64".into(),
        // TF32 holds a half type exactly, and has tensor cores with sums in `f32`.
        precision(op.flag("tf32") || (x.module.target.is_gpu && is_half(x.dtype()))),
    ]);
    let (output, window) = (&op.outputs[0], weight.count() / weight.shape()[0]);
    if output.len().saturating_mul(window) >= WORTH_TUNING {
        x.module.ask_for_tuning();
    }
    let result = Type::new(x.dtype().widened(), &output.shape);
    let operands = [x, weight].map(|value| opaque_if_single(value.widen(), window));
    Ok(opaque_if_single(x.module.op("convolution", &operands, &attributes, result), window))
}
