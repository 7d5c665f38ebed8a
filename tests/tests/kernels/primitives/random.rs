//! Seeded numbers and layouts.

use registry_core::{DType, OperandSpec};

use super::gpu::encode;

pub struct Random(pub u64);

impl Random {
    /// SplitMix64.
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.bits() as f64 / u64::MAX as f64)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A shape of at most `most` elements.
    pub fn shape(&mut self, rank: usize, most: usize) -> Vec<usize> {
        loop {
            let extents = [1, 2, 3, 4, 7, 8, 16, 33, 40, 64, 72, 129, 1000, 4099, 40_000];
            let shape: Vec<usize> = (0..rank).map(|_| self.pick(&extents)).collect();
            if shape.iter().try_fold(most, |room, extent| room.checked_div(*extent)) > Some(0) {
                return shape;
            }
        }
    }

    /// A view that may be permuted, broadcast, reversed, spaced out or unaligned.
    pub fn view(&mut self, dtype: DType, shape: &[usize]) -> OperandSpec {
        let mut spec = OperandSpec::contiguous(dtype, shape);
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        if shape.len() > 1 && self.one_in(2) {
            order.swap(0, 1 + self.below(shape.len() - 1));
        }
        spec.offset = self.pick(&[0, 0, 0, 1, 3, 8, 1000]);
        let mut end = spec.offset + 1;
        let mut step = 1isize;
        for axis in order {
            let stride = step * self.pick(&[1, 1, 1, 1, 1, 1, 0, -1, 2]);
            let reach = stride.unsigned_abs() * (shape[axis] - 1);
            spec.strides[axis] = stride;
            spec.offset += if stride < 0 { reach } else { 0 };
            end += reach;
            step = step.max(stride.abs() * shape[axis] as isize);
        }
        spec.buffer_len = end;
        spec
    }

    /// An output whose buffer goes on past its end.
    pub fn output(&mut self, dtype: DType, shape: &[usize]) -> OperandSpec {
        let mut spec = OperandSpec::contiguous(dtype, shape);
        spec.buffer_len += self.pick(&[0, 1, 19]);
        spec
    }

    /// A buffer of small whole numbers, whose sums are exact in any order.
    pub fn fill(&mut self, spec: &OperandSpec) -> Vec<u64> {
        let limit = if spec.dtype == DType::Bool { 2 } else { 30 };
        (0..spec.buffer_len).map(|_| encode(spec.dtype, self.below(limit) as f64)).collect()
    }
}
