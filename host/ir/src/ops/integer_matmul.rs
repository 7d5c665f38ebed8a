//! The exact product of matrices of 8-bit integers.

use registry_core::{Attr, DType};

use super::matmul::{batched, product, product_shape};
use super::{Call, Form, Op, Signature, Types};
use crate::layout::Shape;
use crate::program::{Offer, Val};
use crate::{Result, Type};

pub(super) const OPS: &[Op] = &[Op {
    name: "integer_matmul",
    summary: "The exact matrix product of `a - a_zero` and `b - b_zero`, as `i32`. Each of `a` and `b` is \
              `u8` or `i8`, with two axes or more. A zero point has its operand's dtype, and is for all \
              of it, or for each row of `a` or each column of `b`.",
    inputs: &["a", "b", "a_zero?", "b_zero?"],
    types: Types::Bytes,
    sample: "64x64 64x64",
    shape,
    form: Form::Normal(normal_form),
    decompose,
    ..Op::BASE
}];

/// `f32` holds every sum of this many products of 9-bit integers exactly.
const EXACT_TERMS: usize = 256;

/// The shape of a side's zero points, which is its own with an inner axis of one element.
fn zeros_shape(side: usize, operand: &[usize]) -> Shape {
    let mut shape = Shape::from_slice(operand);
    shape[operand.len() - 1 - side] = 1;
    shape
}

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    for (side, name) in ["a", "b"].into_iter().enumerate() {
        let operand = signature.inputs[side];
        signature.shared_dtype(&[operand])?;
        signature.expect_rank(name, operand, 2)?;
        if let Some(zero) = signature.inputs.get(2 + side) {
            signature.shared_dtype(&[operand, zero])?;
            signature.expect_broadcast(zero, &zeros_shape(side, &operand.shape))?;
        }
    }
    let [a, b] = [0, 1].map(|side| &signature.inputs[side].shape);
    match product_shape(a, b).filter(|_| a[a.len() - 1] == b[b.len() - 2]) {
        Some(shape) => Ok(vec![Type { dtype: DType::I32, shape }]),
        None => Err(signature.shape_error(format!("can't multiply {a:?} by {b:?}"))),
    }
}

/// The same bits as `u8`, which is how a backend holds them.
pub(super) fn as_stored(val: &Val) -> Val {
    Val { dtype: val.dtype.stored(), ..val.clone() }
}

fn normal_form(call: &Call<'_>) -> Result<Offer> {
    let [a, b] = call.first();
    // Batches that share `b` become one, which they may only if they share its zero points too.
    let has_batched_zeros =
        call.inputs.get(3).is_some_and(|it| it.shape().iter().rev().skip(2).any(|&len| len > 1));
    let apart = if has_batched_zeros { call.packed(b)? } else { b.clone() };
    let (mut offer, shape) = batched(call, &as_stored(a), &as_stored(&apart), false)?;
    offer.outputs[0].dtype = DType::I32;
    let output = offer.outputs[0].shape.clone();
    if let Some(zero) = call.inputs.get(2) {
        let zeros = call.broadcast(zero, &zeros_shape(0, &shape))?;
        offer.attach("a_zero", as_stored(&call.reshape(&zeros, &zeros_shape(0, &output))?));
    }
    if let Some(zero) = call.inputs.get(3) {
        let mut zeros = call.broadcast(zero, &zeros_shape(1, &shape))?;
        while let Some(joined) = zeros.rank().checked_sub(3).filter(|_| zeros.rank() > output.len())
        {
            zeros = zeros.narrow(joined, 0, 1).without_axes(&[joined]);
        }
        offer.attach("b_zero", as_stored(&zeros));
    }
    // Packed weights are `u8` whatever they were, and the node says if that was `i8`.
    let signs = [("a_signed", a), ("b_signed", b)].into_iter();
    let signed = signs.filter(|(name, val)| val.dtype == DType::I8 || call.signature.has(name));
    offer.attrs.extend(signed.map(|(name, _)| (name, Attr::Bool(true))));
    Ok(offer)
}

/// The sum is made in pieces, so that the backend's own float kernels give the exact result.
fn decompose(call: &Call<'_>) -> Result<Vec<Val>> {
    let piece = |side: usize, start: usize, len: usize| {
        let operand = &call.inputs[side];
        let part = operand.narrow(operand.rank() - 1 - side, start, len);
        let real = |val| call.load(val).cast(DType::F32);
        let centred =
            call.inputs.get(2 + side).into_iter().fold(real(&part), |x, zero| x - real(zero));
        call.store(DType::F32, part.shape(), centred)
    };
    let (terms, mut sum) = (call.inputs[1].shape()[call.inputs[1].rank() - 2], None);
    for start in (0..terms).step_by(EXACT_TERMS) {
        let len = EXACT_TERMS.min(terms - start);
        let floats = product(call, &piece(0, start, len)?, &piece(1, start, len)?, false)?;
        let exact = sum
            .iter()
            .fold(call.load(&floats).cast(DType::I32), |x, earlier| x + call.load(earlier));
        sum = Some(call.store(DType::I32, call.shape(), exact)?);
    }
    Ok(vec![sum.map_or_else(|| call.zeros(DType::I32, call.shape()), Ok)?])
}
