//! Unpacking quantised weights.

use registry_core::DType;

use super::{Attribute, Call, Op, Signature};
use crate::program::{Term, Val};
use crate::{Result, Type};

pub(super) const OPS: &[Op] = &[Op {
    name: "nf4_dequant",
    summary: "Unpacks `u8` pairs of 4-bit NormalFloat codes, high half first, and scales each `block_size` of \
              them by its `absmax`. The result has the dtype of `absmax`, and is flat unless `shape` is given.",
    inputs: &["packed", "absmax"],
    attributes: &[Attribute::new("block_size", "64"), Attribute::bare("shape")],
    sample: "u8:64 2",
    shape,
    decompose: nf4_dequant,
    ..Op::BASE
}];

/// The NormalFloat values, from the QLoRA paper (Dettmers and others, 2023).
const NF4: [f64; 16] = [
    -1.0,
    -0.6961928009986877,
    -0.5250730514526367,
    -0.39491748809814453,
    -0.28444138169288635,
    -0.18477343022823334,
    -0.09105003625154495,
    0.0,
    0.07958029955625534,
    0.16093020141124725,
    0.24611230194568634,
    0.33791524171829224,
    0.44070982933044434,
    0.5626170039176941,
    0.7229568362236023,
    1.0,
];

/// `table[code]`, as a tree of selects on the code's bits.
fn look_up<'a>(call: &'a Call<'_>, dtype: DType, code: Term<'a>, table: &[f64]) -> Term<'a> {
    if let [only] = table {
        return call.constant(dtype, *only);
    }
    let (low, high) = table.split_at(table.len() / 2);
    (code & low.len() as f64)
        .eq(0.0)
        .select(look_up(call, dtype, code, low), look_up(call, dtype, code, high))
}

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let (packed, absmax) = (signature.inputs[0], signature.inputs[1]);
    if packed.dtype != DType::U8 {
        return Err(signature.dtype_error(format!("packed must be u8, not {}", packed.dtype)));
    }
    let dtype = signature.shared_dtype(&[absmax])?;
    let output = match signature.attr("shape") {
        Some(_) => Type { dtype, shape: signature.shape("shape")? },
        None => Type::new(dtype, &[2 * packed.len()]),
    };
    let bytes = output.len().div_ceil(2);
    let blocks = output.len().div_ceil(signature.at_least("block_size", 1)?);
    if packed.len() != bytes || absmax.len() != blocks {
        return Err(signature.shape_error(format!(
            "{:?} needs {bytes} bytes and {blocks} scales, not packed {:?} and absmax {:?}",
            output.shape, packed.shape, absmax.shape
        )));
    }
    Ok(vec![output])
}

fn nf4_dequant(call: &Call<'_>) -> Result<Vec<Val>> {
    let ([packed, absmax], block_size) = (call.first(), call.signature.at_least("block_size", 1)?);
    let (dtype, count, blocks) = (absmax.dtype, call.outputs[0].len(), absmax.len());
    let bytes = call.load(&call.reshape(packed, &[packed.len(), 1])?);
    let code = call.index(DType::U32, 1).eq(0.0).select(bytes >> 4.0, bytes & 15.0);
    let codes = call.store(DType::U8, &[packed.len(), 2], code)?;
    let scales =
        call.broadcast(&call.reshape(absmax, &[blocks, 1])?, &[blocks, block_size.min(count)])?;

    // Whole blocks need no copy of the scales.
    let whole = scales.len() == count;
    let aligned = |val: &Val| {
        let flat = call.reshape(val, &[val.len()])?.narrow(0, 0, count);
        if whole { call.reshape(&flat, scales.shape()) } else { Ok(flat) }
    };
    let (codes, scales) =
        (aligned(&codes)?, if whole { scales.clone() } else { aligned(&scales)? });
    let value = look_up(call, dtype.widened(), call.load(&codes), &NF4) * call.load(&scales);
    Ok(vec![call.reshape(&call.store(dtype, codes.shape(), value)?, call.shape())?])
}
