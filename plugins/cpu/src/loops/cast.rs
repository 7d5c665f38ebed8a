//! Conversions between dtypes.

use registry_core::DType::{self, BF16, Bool, F16, F32, F64, I32, I64, U8, U32};
use smallvec::{SmallVec, smallvec};

use super::Loop;

/// The loops that convert, in order: none for the same dtype, and two where a half type is reached
/// through `f32`. `None` for a dtype that this backend doesn't know.
pub fn cast(from: DType, to: DType) -> Option<SmallVec<[Loop; 2]>> {
    Some(match (from, to) {
        _ if from == to => smallvec![],
        (F32, _) | (_, F32) => smallvec![direct(from, to)?],
        (F16 | BF16, _) | (_, F16 | BF16) => smallvec![direct(from, F32)?, direct(F32, to)?],
        _ => smallvec![direct(from, to)?],
    })
}

/// Rust's `as` rounds, saturates and wraps just as the vocabulary does.
macro_rules! from {
    ($from:ty => $to:expr; $($dtype:ident: $type:ty),*) => {
        match $to {
            $($dtype => each!(|x: $from| -> $type { x as $type }),)*
            Bool => each!(|x: $from| -> u8 { u8::from(x != <$from>::default()) }),
            _ => return None,
        }
    };
}

fn direct(from: DType, to: DType) -> Option<Loop> {
    Some(match (from, to) {
        (F16, F32) => each!(|x: u16| -> f32 { from_f16(x) }),
        (F32, F16) => each!(|x: f32| -> u16 { to_f16(x) }),
        (BF16, F32) => each!(|x: u16| -> f32 { f32::from_bits(u32::from(x) << 16) }),
        (F32, BF16) => each!(|x: f32| -> u16 { to_bf16(x) }),
        (Bool, U8) => direct(U8, Bool)?,
        (F32, I32) => each!(|x: f32| -> i32 { to_i32(x) }),
        (F32, U8) => each!(|x: f32| -> u8 { to_i32(x).clamp(0, 255) as u8 }),
        (F32, _) => from!(f32 => to; F64: f64, I64: i64, U32: u32),
        (F64, _) => from!(f64 => to; F32: f32, I32: i32, I64: i64, U32: u32, U8: u8),
        (I32, _) => from!(i32 => to; F32: f32, F64: f64, I64: i64, U32: u32, U8: u8),
        (I64, _) => from!(i64 => to; F32: f32, F64: f64, I32: i32, U32: u32, U8: u8),
        (U32, _) => from!(u32 => to; F32: f32, F64: f64, I32: i32, I64: i64, U8: u8),
        (U8 | Bool, _) => from!(u8 => to; F32: f32, F64: f64, I32: i32, I64: i64, U32: u32),
        _ => return None,
    })
}

/// What `as` gives, which the compiler doesn't vectorise.
#[inline(always)]
fn to_i32(value: f32) -> i32 {
    const LIMIT: f32 = -(i32::MIN as f32);
    let fitting = if value.abs() < LIMIT { value } else { 0.0 };
    // SAFETY: it is not NaN, and is within the range.
    let whole = unsafe { fitting.to_int_unchecked() };
    let raised = if value >= LIMIT { i32::MAX } else { whole };
    if value <= -LIMIT { i32::MIN } else { raised }
}

// The `half` crate's conversions branch, which stops a loop from being vectorised.

/// The difference between the exponent biases of `f32` and `f16`, in an `f32`'s exponent field.
const REBIAS: u32 = (127 - 15) << 23;

#[inline(always)]
pub fn from_f16(half: u16) -> f32 {
    let (sign, size) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7fff));
    let subnormal = (size as i32 as f32 / (1 << 24) as f32).to_bits();
    let normal = (size << 13) + if size >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    f32::from_bits(sign | if size < 0x0400 { subnormal } else { normal })
}

#[inline(always)]
fn to_f16(value: f32) -> u16 {
    let (sign, size) = ((value.to_bits() >> 16) & 0x8000, value.abs().to_bits());
    // Beside 0.5, the last place of an `f32` is that of a subnormal `f16`.
    let subnormal = (value.abs() + 0.5).to_bits() - 0.5f32.to_bits();
    let normal = ((size + 0x0fff + ((size >> 13) & 1)).wrapping_sub(REBIAS) >> 13).min(0x7c00);
    let rounded = if size < REBIAS + (1 << 23) { subnormal } else { normal };
    (sign | if value.is_nan() { 0x7e00 } else { rounded }) as u16
}

#[inline(always)]
fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1));
    ((if value.is_nan() { bits | 0x0040_0000 } else { rounded }) >> 16) as u16
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn every_f16_widens_exactly() {
        for bits in 0..=u16::MAX {
            let (got, want) = (from_f16(bits), f16::from_bits(bits).to_f32());
            assert!(got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(), "{bits:#x}");
        }
    }

    #[test]
    fn halves_round_to_even_at_and_beside_every_tie() {
        for bits in (0..=u32::MAX).step_by(1 << 12).flat_map(|at| [at, at + 1, at + 0xfff]) {
            let value = f32::from_bits(bits);
            let got = (f16::from_bits(to_f16(value)), bf16::from_bits(to_bf16(value)));
            if value.is_nan() {
                assert!(got.0.is_nan() && got.1.is_nan());
            } else {
                assert_eq!(got.0.to_bits(), f16::from_f32(value).to_bits(), "{value:e}");
                assert_eq!(got.1.to_bits(), bf16::from_f32(value).to_bits(), "{value:e}");
            }
        }
    }
}
