//! Seeded random numbers.
//!
//! Element `i` comes from the counter-based generator Threefry-2x32 with 20 rounds, keyed by the seed
//! and given `i`. It needs only 32-bit additions, rotations and exclusive or, so every backend gets
//! the same bits.

use std::f64::consts::TAU;

use registry_core::DType::{self, BF16, F16, F64, I64, U32};

use super::{Attribute, Call, Op, Signature};
use crate::program::{Term, Val};
use crate::{Result, Type};

const BASE: Op = Op {
    inputs: &[],
    attributes: &[
        Attribute::bare("shape"),
        Attribute::new("dtype", "f32"),
        Attribute::new("seed", "0").or_tensor(),
    ],
    sample: "shape=8,64 dtype=T",
    shape,
    ..Op::BASE
};

pub(super) const OPS: &[Op] = &[
    Op {
        name: "random_uniform",
        summary: "Numbers from 0 up to but not including 1. Each depends only on the integer `seed` and on \
                  its row-major position, through Threefry-2x32, and is the same on every backend.",
        decompose: |call| generate(call, uniform),
        ..BASE
    },
    Op {
        name: "random_normal",
        summary: "Standard normal numbers, the same on every backend up to rounding. They come from the \
                  bits that `random_uniform` uses, so give the two different seeds.",
        decompose: |call| generate(call, normal),
        ..BASE
    },
];

const ROTATIONS: [u32; 8] = [13, 15, 26, 6, 17, 29, 16, 24];
const KEY_PARITY: u32 = 0x1bd1_1bda;

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    match signature.tensor("seed").map(|operand| signature.operands[operand].dtype) {
        None => _ = signature.int("seed")?,
        Some(dtype) if dtype.is_int() => {}
        Some(dtype) => {
            return Err(signature.dtype_error(format!("`seed` must be an integer, not {dtype}")));
        }
    }
    Ok(vec![Type { dtype: signature.made_dtype()?, shape: signature.shape("shape")? }])
}

/// The low and the high word of an integer that is extended to 64 bits.
fn words(integer: Term<'_>) -> [Term<'_>; 2] {
    let high = if integer.dtype == I64 { integer >> 32.0 } else { -integer.lt(0.0).cast(U32) };
    [integer.cast(U32), high.cast(U32)]
}

fn generate(
    call: &Call<'_>,
    distribution: for<'a> fn([Term<'a>; 2], DType) -> Term<'a>,
) -> Result<Vec<Val>> {
    let (dtype, count) = (call.outputs[0].dtype, call.outputs[0].len());
    let key = match call.tensor("seed") {
        Some(seed) => words(call.load(seed)),
        None => {
            let seed = call.signature.int("seed")?;
            [seed, seed >> 32].map(|word| call.scalar(U32, word as u32 as usize))
        }
    };
    let counter = words(call.index(if u32::try_from(count).is_ok() { U32 } else { I64 }, 0));
    let numbers = call.store(dtype, &[count], distribution(threefry(key, counter), dtype))?;
    Ok(vec![call.reshape(&numbers, call.shape())?])
}

fn threefry<'a>([low, high]: [Term<'a>; 2], counter: [Term<'a>; 2]) -> [Term<'a>; 2] {
    let keys = [low, high, low ^ high ^ f64::from(KEY_PARITY)];
    let (mut a, mut b) = (counter[0] + keys[0], counter[1] + keys[1]);
    for (rotations, injection) in ROTATIONS.chunks(4).cycle().zip(1..=5) {
        for &by in rotations {
            a = a + b;
            b = ((b << f64::from(by)) | (b >> f64::from(32 - by))) ^ a;
        }
        (a, b) = (a + keys[injection % 3], b + keys[(injection + 1) % 3] + injection as f64);
    }
    [a, b]
}

/// The top `bits` of `word` as a fraction, which `dtype` holds exactly.
fn fraction(word: Term<'_>, bits: i32, dtype: DType) -> Term<'_> {
    (word >> f64::from(32 - bits)).cast(dtype) * 0.5f64.powi(bits)
}

/// As many bits as the dtype holds, so that nothing rounds up to 1.
fn uniform([first, second]: [Term<'_>; 2], dtype: DType) -> Term<'_> {
    match dtype {
        F64 => fraction(first, 32, F64) + fraction(second, 21, F64) * 0.5f64.powi(32),
        F16 => fraction(first, 11, dtype.widened()),
        BF16 => fraction(first, 8, dtype.widened()),
        _ => fraction(first, 24, dtype),
    }
}

/// The Box-Muller transform.
fn normal(words: [Term<'_>; 2], dtype: DType) -> Term<'_> {
    let bits = if dtype == F64 { 32 } else { 24 };
    let [distance, turn] = words.map(|word| fraction(word, bits, dtype.widened()));
    ((1.0 - distance).log() * -2.0).sqrt() * (turn * TAU).cos()
}
