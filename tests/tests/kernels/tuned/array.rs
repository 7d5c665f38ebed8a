//! Operands with seeded contents, in any layout.

use half::{bf16, f16};
use registry_core::{DType, OperandSpec};

/// Where an array's elements lie in its buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Dense,
    /// The last two axes are swapped in memory.
    Transposed,
    /// Dense, from an odd offset.
    Shifted,
    /// Every axis runs backwards, with gaps.
    Scattered,
    /// The first axis is broadcast.
    Shared,
}

pub struct Array {
    pub spec: OperandSpec,
    /// What lies outside the view is NaN, so that a stray read shows.
    buffer: Vec<f64>,
}

impl Array {
    /// Values from -1 to 1.
    pub fn random(dtype: DType, shape: &[usize], layout: Layout, seed: u64) -> Self {
        Self::of(dtype, shape, layout, |index| noise(seed, index))
    }

    /// Element `i`, counting in row-major order, is `value(i)` rounded to `dtype`.
    pub fn of(dtype: DType, shape: &[usize], layout: Layout, value: impl Fn(usize) -> f64) -> Self {
        let mut spec = OperandSpec::contiguous(dtype, shape);
        let rank = shape.len();
        match layout {
            Layout::Dense => {}
            Layout::Transposed => {
                spec.strides[rank - 2..].copy_from_slice(&[1, shape[rank - 2] as isize]);
            }
            Layout::Shifted => (spec.offset, spec.buffer_len) = (3, spec.buffer_len + 3),
            Layout::Scattered => {
                spec.strides.iter_mut().for_each(|stride| *stride *= -2);
                (spec.offset, spec.buffer_len) = (2 * spec.buffer_len, 2 * spec.buffer_len + 1);
            }
            Layout::Shared => spec.strides[0] = 0,
        }
        let mut array = Self { buffer: vec![f64::NAN; spec.buffer_len], spec };
        for (index, position) in array.positions().into_iter().enumerate() {
            array.buffer[position] = round(dtype, value(index));
        }
        array
    }

    /// One element, broadcast to `shape`.
    pub fn constant(dtype: DType, shape: &[usize], value: f64) -> Self {
        let mut spec = OperandSpec::contiguous(dtype, shape);
        (spec.strides, spec.buffer_len) = (vec![0; shape.len()], 1);
        Self { spec, buffer: vec![round(dtype, value)] }
    }

    fn positions(&self) -> Vec<usize> {
        let mut positions = vec![self.spec.offset];
        for (&extent, &stride) in self.spec.shape.iter().zip(&self.spec.strides) {
            let along =
                |at: usize| (0..extent as isize).map(move |i| at.wrapping_add_signed(i * stride));
            positions = positions.into_iter().flat_map(along).collect();
        }
        positions
    }

    /// The elements in row-major order.
    pub fn values(&self) -> Vec<f64> {
        self.positions().into_iter().map(|position| self.buffer[position]).collect()
    }

    pub fn bytes(&self) -> Vec<u8> {
        let dtype = self.spec.dtype;
        let mut bytes = Vec::new();
        for &value in &self.buffer {
            bytes.extend_from_slice(&encode(dtype, value).to_le_bytes()[..dtype.size()]);
        }
        bytes
    }
}

/// SplitMix64's `index`th number, from -1 to 1.
pub fn noise(seed: u64, index: usize) -> f64 {
    let state = ((seed << 32) + index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    (mixed ^ mixed >> 31) as i64 as f64 / i64::MAX as f64
}

fn encode(dtype: DType, value: f64) -> u64 {
    match dtype {
        DType::F16 => f16::from_f64(value).to_bits().into(),
        DType::BF16 => bf16::from_f64(value).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        _ => value as i64 as u64,
    }
}

pub fn decode(dtype: DType, bits: u64) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).into(),
        DType::BF16 => bf16::from_bits(bits as u16).into(),
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => bits as i64 as f64,
    }
}

fn round(dtype: DType, value: f64) -> f64 {
    decode(dtype, encode(dtype, value))
}

/// Allows each element its `slack`, and then the rounding to `dtype`.
#[track_caller]
pub fn assert_close(
    case: &str,
    dtype: DType,
    actual: &[f64],
    expected: &[f64],
    slack: impl Fn(f64) -> f64,
) {
    let (relative, least) = match dtype {
        DType::F16 => (0.5f64.powi(11), 0.5f64.powi(25)),
        DType::BF16 => (0.5f64.powi(8), 1e-37),
        _ => (0.5f64.powi(24), 1e-37),
    };
    assert_eq!(actual.len(), expected.len(), "{case}");
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let close = if expected.is_finite() {
            (actual - expected).abs() <= slack(expected) + relative * expected.abs() + least
        } else {
            actual == expected || (actual.is_nan() && expected.is_nan())
        };
        assert!(close, "{case}: element {index} is {actual}, not {expected}");
    }
}
