//! Quantised operators.

use registry_core::DType;
use registry_runtime::Tensor;

use super::{plus, without};
use crate::ElementType;
use crate::operators::linear::scaled;
use crate::operators::quantised::{
    centred, columns, dequantize, dynamic, product, quantize, rows, saturated,
};
use crate::operators::tensors::{part, positions, unsqueezed};
use crate::operators::{Call, Operator, Outputs, operator};
use crate::stop::Result;

pub(in crate::operators) const OPERATORS: &[Operator] = &[
    operator("com.microsoft.QuantizeLinear", "axis", quantize),
    operator("com.microsoft.DequantizeLinear", "axis", dequantize),
    operator("com.microsoft.MatMulIntegerToFloat", "", |c| {
        // A scale that is made before the product can be its epilogue.
        let scale = c.wide(2)?.mul(&c.wide(3)?)?;
        let sums = product(rows(c, 0, 4)?, columns(c, 1, 5)?)?.cast(DType::F32)?;
        c.give_as(c.element(2)?, plus(c, sums.mul(&scale)?, 6)?)
    }),
    operator("com.microsoft.DynamicQuantizeMatMul", "", |c| {
        let [codes, scale, zero] = dynamic(&c.tensor(0)?)?;
        let (codes, scale) =
            ((codes.cast(DType::U8)?, Some(zero.cast(DType::U8)?)), scale.mul(&c.wide(2)?)?);
        let sums = product(codes, columns(c, 1, 3)?)?.cast(DType::F32)?;
        c.give(plus(c, sums.mul(&scale)?, 4)?)
    }),
    operator("com.microsoft.QGemm", "alpha transA transB", gemm),
    operator("com.microsoft.QLinearAdd", "", |c| coded(c, real(c, 0)?.add(&real(c, 3)?)?, 6)),
    operator("com.microsoft.QLinearMul", "", |c| coded(c, real(c, 0)?.mul(&real(c, 3)?)?, 6)),
    operator("com.microsoft.QLinearSigmoid", "", |c| coded(c, real(c, 0)?.sigmoid()?, 3)),
    operator("com.microsoft.QLinearLeakyRelu", "alpha", |c| {
        coded(c, real(c, 0)?.leaky_relu(c.float("alpha", 0.01)?)?, 3)
    }),
    operator("com.microsoft.QLinearGlobalAveragePool", "channels_last=0", |c| {
        coded(
            c,
            op!("mean", real(c, 0)?; axes = (2..c.shape(0)?.len()).collect::<Vec<_>>(), keepdims = true),
            3,
        )
    }),
    // The product is that of the exactly decoded weights, which meets every `accuracy_level`.
    operator(
        "com.microsoft.MatMulNBits",
        "K N accuracy_level bits=2|4|8 block_size",
        matmul_n_bits,
    ),
];

/// The numbers that this input stands for. The next two are its scale and its zero point.
fn real(c: &Call<'_>, input: usize) -> Result<Tensor> {
    Ok(centred(&c.tensor(input)?, c.maybe(input + 2)?)?.mul(&c.wide(input + 1)?)?)
}

/// `x` in the first input's type, with the scale at this input and the zero point at the next.
fn coded(c: &Call<'_>, x: Tensor, scale: usize) -> Outputs {
    let zero = c.optional(scale + 1).map_or(c.element(0), |zero| Ok(zero.element))?;
    Ok(vec![saturated(c, &x.div(&c.wide(scale)?)?, c.maybe(scale + 1)?, zero)?])
}

fn gemm(c: &Call<'_>) -> Outputs {
    let operand = |input, name| {
        let x = if c.flag(name, false)? {
            op!("transpose", c.tensor(input)?)
        } else {
            c.tensor(input)?
        };
        Result::<_>::Ok((x, c.maybe(input + 2)?))
    };
    let sums = plus(c, product(operand(0, "transA")?, operand(3, "transB")?)?, 6)?;
    let y = sums
        .cast(DType::F32)?
        .mul(&scaled(c.wide(1)?.mul(&c.wide(4)?)?, c.float("alpha", 1.0)?)?)?;
    if c.optional(7).is_some() { coded(c, y, 7) } else { c.give_as(ElementType::F32, y) }
}

/// The codes of `bytes [rows, ..]` as `[rows, codes]`. The low bits of a byte come first.
fn unpacked(bytes: &Tensor, rows: usize, bits: usize) -> Result<Tensor> {
    let shifts = op!("mul", positions(bytes.device(), 8 / bits, 0, 1)?, bits);
    let bytes = bytes.reshape([rows, bytes.len() / rows, 1])?.cast(DType::I32)?;
    let codes = op!("bitwise_and", op!("right_shift", bytes, shifts), (1 << bits) - 1);
    Ok(codes.reshape([rows, codes.len() / rows])?)
}

fn matmul_n_bits(c: &Call<'_>) -> Outputs {
    without(c, [4])?;
    let (x, bits, block) =
        (c.tensor(0)?, c.positive("bits", Some(4))?, c.positive("block_size", None)?);
    let (terms, outputs) = (c.positive("K", None)?, c.positive("N", None)?);
    let blocks = terms.div_ceil(block);
    let codes = unpacked(&c.tensor(1)?, outputs, bits)?.reshape([outputs, blocks, block])?;
    let zeros = match c.maybe(3)? {
        Some(zeros) if zeros.dtype().is_float() => zeros.reshape([outputs, blocks])?,
        Some(zeros) => part(&unpacked(&zeros, outputs, bits)?, 1, 0, blocks)?,
        None => c.device().full(DType::F32, [1, 1], f64::from(1 << (bits - 1)))?,
    };
    let weights = centred(&codes, Some(unsqueezed(&zeros, 2)?))?
        .mul(&c.wide(2)?.reshape([outputs, blocks, 1])?)?;
    let weights = part(&weights.cast(x.dtype())?.reshape([outputs, blocks * block])?, 1, 0, terms)?;
    c.give(plus(c, op!("matmul", x, weights; transpose_b = true), 5)?)
}
