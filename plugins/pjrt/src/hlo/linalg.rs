//! Matrix products and convolutions.

use registry_core::{Attr, DType, DeviceError, OpSpec, OperandSpec};

use super::module::{Type, array, list};
use super::value::Value;

/// From this many multiplications, the best algorithm repays the search for it.
const WORTH_TUNING: usize = 1 << 30;

/// Whether a product is that large.
pub fn is_worth_tuning(op: &OpSpec) -> bool {
    let k = op.inputs[0].shape.last().copied().unwrap_or(1);
    op.outputs[0].len().saturating_mul(k) >= WORTH_TUNING
}

/// Whether a product is a few very long sums. XLA's CPU code adds those up in order, so its error
/// grows with their length, and that of a reduction doesn't.
pub fn is_long_sum(op: &OpSpec) -> bool {
    const LONGEST_IN_ORDER: usize = 1 << 16;
    match (&op.inputs[0].shape[..], &op.inputs[1].shape[..]) {
        (&[.., m, k], &[.., n]) => k > LONGEST_IN_ORDER && m.min(n) == 1,
        _ => false,
    }
}

/// Without this attribute, GPUs round `f32` operands to TF32. `HIGH` allows just that.
fn precision(tf32: bool) -> String {
    let level = if tf32 { "HIGH" } else { "HIGHEST" };
    format!("precision_config = [#stablehlo<precision {level}>, #stablehlo<precision {level}>]")
}

/// Contracts the last axis of `a` with axis `along` of `b`. Both begin with `batch` shared axes, and
/// `b` has one axis besides. Half types accumulate in `f32`, which is then the result's type.
pub fn dot<'m>(a: Value<'m>, b: Value<'m>, batch: usize, along: usize, tf32: bool) -> Value<'m> {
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

pub fn matmul<'m>(a: Value<'m>, b: Value<'m>, tf32: bool) -> Value<'m> {
    let batch = b.shape().len() - 2;
    dot(a.convert(operand_type(a)), b.convert(operand_type(b)), batch, batch, tf32)
}

fn operand_type(value: Value<'_>) -> DType {
    if value.dtype().is_float() { value.dtype() } else { value.dtype().widened() }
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
        precision(op.flag("tf32")),
    ]);
    let (output, window) = (&op.outputs[0], weight.count() / weight.shape()[0]);
    if output.len().saturating_mul(window) >= WORTH_TUNING {
        x.module.ask_for_tuning();
    }
    let result = Type::new(x.dtype().widened(), &output.shape);
    Ok(x.module.op("convolution", &[x.widen(), weight.widen()], &attributes, result))
}
