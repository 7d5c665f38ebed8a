//! Ops that make numbers from their attributes.

use std::f64::consts::TAU;

use registry_core::DType;

use super::Settings;
use crate::array::{Array, Value};
use crate::tolerance::{Estimate, Expected};

pub fn arange(settings: &Settings) -> Expected {
    let dtype = settings.dtype("dtype").unwrap_or(DType::F32);
    let items: Vec<Estimate> = if dtype.is_float() {
        let [start, stop, step] = [("start", 0.0), ("stop", 0.0), ("step", 1.0)]
            .map(|(name, default)| settings.float(name, default));
        let distances =
            (0..((stop - start) / step).ceil() as usize).map(|count| count as f64 * step);
        distances
            .map(|distance| Estimate::new(start + distance, start.abs() + distance.abs()))
            .collect()
    } else {
        let (stop, step) = (settings.int("stop", 0), settings.int("step", 1));
        let values =
            std::iter::successors(Some(settings.int("start", 0)), |at| at.checked_add(step));
        let values = values.take_while(|at| stop.cmp(at) == step.cmp(&0));
        values.map(|value| Estimate::exact(Value::Int(value))).collect()
    };
    Array::new(dtype, &[items.len()], items)
}

/// Threefry-2x32 with 20 rounds.
fn threefry(key: u64, counter: u64) -> [u32; 2] {
    let (low, high) = (key as u32, (key >> 32) as u32);
    let schedule = [low, high, 0x1bd1_1bda ^ low ^ high];
    let mut state = [counter as u32, (counter >> 32) as u32];
    for round in 0..=20 {
        if round % 4 == 0 {
            let nth = round / 4;
            state[0] = state[0].wrapping_add(schedule[nth % 3]);
            state[1] = state[1].wrapping_add(schedule[(nth + 1) % 3]).wrapping_add(nth as u32);
        }
        if round < 20 {
            state[0] = state[0].wrapping_add(state[1]);
            state[1] = state[1].rotate_left([13, 15, 26, 6, 17, 29, 16, 24][round % 8]) ^ state[0];
        }
    }
    state
}

pub fn random(settings: &Settings, normal: bool) -> Expected {
    let (dtype, shape) =
        (settings.dtype("dtype").unwrap_or(DType::F32), settings.shape().unwrap_or_default());
    let fraction = |word: u64, bits: i32| (word >> (64 - bits)) as f64 / 2f64.powi(bits);
    let item = |position: usize| {
        let [first, second] =
            threefry(settings.int("seed", 0) as u64, position as u64).map(u64::from);
        if normal {
            let bits = if dtype == DType::F64 { 32 } else { 24 };
            let radius = (-2.0 * (-fraction(first << 32, bits)).ln_1p()).sqrt();
            return Estimate::new(radius * (TAU * fraction(second << 32, bits)).cos(), radius);
        }
        let digits = match dtype {
            DType::F16 => half::f16::MANTISSA_DIGITS,
            DType::BF16 => half::bf16::MANTISSA_DIGITS,
            DType::F32 => f32::MANTISSA_DIGITS,
            _ => f64::MANTISSA_DIGITS,
        };
        Estimate::exact(Value::Float(fraction(first << 32 | second, digits as i32)))
    };
    Array::new(dtype, &shape, (0..shape.iter().product()).map(item).collect())
}

#[cfg(test)]
mod tests {
    use super::threefry;

    #[test]
    fn threefry_gives_its_published_answers() {
        assert_eq!(threefry(0, 0), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(threefry(u64::MAX, u64::MAX), [0x1cb9_96fc, 0xbb00_2be7]);
        assert_eq!(
            threefry(0x0370_7344_1319_8a2e, 0x85a3_08d3_243f_6a88),
            [0xc492_3a9c, 0x483d_f7a0]
        );
    }
}
