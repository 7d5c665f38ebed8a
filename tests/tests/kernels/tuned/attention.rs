use registry_core::DType::{self, BF16, Bool, F16, F32, I32, I64, U32};
use registry_core::{Attr, DeviceError, Faults};

use super::array::Layout::{self, Dense, Scattered, Shared, Shifted, Transposed};
use super::array::{Array, assert_close, noise};
use super::gpu::{CRAMPED, Gpu, WIDE};

const SCALE: f64 = 0.75;

#[derive(Clone, Copy, Debug)]
struct Case {
    dtype: DType,
    /// Batches, heads and groups.
    heads: [usize; 3],
    /// `m`, `n`, `d` and `e`.
    sizes: [usize; 4],
    layout: Layout,
    causal: bool,
    mask: Option<DType>,
    kv_len: Option<(DType, i64)>,
}

const PLAIN: Case = Case {
    dtype: F32,
    heads: [1, 2, 2],
    sizes: [1, 100, 64, 64],
    layout: Dense,
    causal: false,
    mask: None,
    kv_len: None,
};

impl Case {
    fn keys(&self) -> usize {
        self.kv_len.map_or(self.sizes[1], |(_, length)| length as usize)
    }

    /// `q`, `k`, `v` and the mask. Unused keys and values are NaN, and every fifth query is masked
    /// from every key.
    fn inputs(&self) -> Vec<Array> {
        let ([batches, heads, groups], [m, n, d, e]) = (self.heads, self.sizes);
        let cache = |width: usize, seed| {
            let value = |i| if i / width % n < self.keys() { noise(seed, i) } else { f64::NAN };
            Array::of(self.dtype, &[batches, groups, n, width], self.layout, value)
        };
        let q = Array::random(self.dtype, &[batches, heads, m, d], Dense, 1);
        let mask = self.mask.map(|dtype| {
            Array::of(dtype, &[batches, heads, m, n], Shared, |i| {
                match (dtype, i / n % 5 != 1 && noise(4, i) > -0.5) {
                    (Bool, seen) => f64::from(seen),
                    (_, true) => 3.0 * noise(5, i),
                    (_, false) => f64::NEG_INFINITY,
                }
            })
        });
        [q, cache(d, 2), cache(e, 3)].into_iter().chain(mask).collect()
    }

    fn run(&self, gpu: &Gpu) -> Result<Vec<f64>, DeviceError> {
        let mut inputs = self.inputs();
        let mut attrs = vec![("scale", Attr::Float(SCALE)), ("causal", Attr::Bool(self.causal))];
        attrs.extend(self.mask.map(|_| ("mask", Attr::Input(3))));
        if let Some((dtype, length)) = self.kv_len {
            attrs.push(("kv_len", Attr::Input(inputs.len())));
            inputs.push(Array::of(dtype, &[], Shifted, |_| length as f64));
        }
        let shape = [self.heads[0], self.heads[1], self.sizes[0], self.sizes[3]];
        gpu.run("attention", &inputs.iter().collect::<Vec<_>>(), &attrs, (self.dtype, &shape))
    }

    fn expected(&self) -> Vec<f64> {
        let ([_, heads, groups], [m, n, d, e]) = (self.heads, self.sizes);
        let inputs: Vec<_> = self.inputs().iter().map(Array::values).collect();
        let mut expected = Vec::new();
        for (row, q) in inputs[0].chunks(d).enumerate() {
            let first_key = row / m / (heads / groups) * n;
            let hidden = if self.causal { m - 1 - row % m } else { 0 };
            let (mut total, mut sums) = (0.0, vec![0.0; e]);
            for key in 0..self.keys().saturating_sub(hidden) {
                let k = &inputs[1][(first_key + key) * d..];
                let weight = (SCALE * q.iter().zip(k).map(|(q, k)| q * k).sum::<f64>()).exp();
                let weight = match self.mask {
                    None => weight,
                    Some(Bool) => weight * inputs[3][row * n + key],
                    Some(_) => weight * inputs[3][row * n + key].exp(),
                };
                total += weight;
                let v = &inputs[2][(first_key + key) * e..];
                sums.iter_mut().zip(v).for_each(|(sum, v)| *sum += weight * v);
            }
            expected.extend(sums.iter().map(|sum| if total == 0.0 { 0.0 } else { sum / total }));
        }
        expected
    }

    #[track_caller]
    fn check(self, gpu: &Gpu) {
        let actual = self.run(gpu).unwrap();
        assert_close(&format!("{self:?}"), self.dtype, &actual, &self.expected(), |_| 1e-5);
    }
}

#[test]
fn decoding_reads_only_the_keys_in_use() {
    for length in [0, 1, 128, 129, 300] {
        Case { sizes: [1, 300, 64, 64], kv_len: Some((I32, length)), causal: true, ..PLAIN }
            .check(&WIDE);
    }
    for length in [0, 3, 2001] {
        Case { sizes: [2, 2100, 8, 6], kv_len: Some((I64, length)), causal: true, ..PLAIN }
            .check(&WIDE);
    }
}

#[test]
fn tiles_are_right_to_their_edges() {
    for sizes in
        [[16, 1, 4, 4], [64, 64, 64, 64], [130, 131, 20, 12], [70, 30, 8, 8], [17, 200, 8, 8]]
    {
        for causal in [false, true] {
            Case { sizes, causal, ..PLAIN }.check(&WIDE);
        }
    }
    for length in [0, 70] {
        Case { sizes: [65, 150, 8, 8], kv_len: Some((U32, length)), causal: true, ..PLAIN }
            .check(&WIDE);
    }
}

#[test]
fn heads_may_be_any_size() {
    for m in [1, 20] {
        Case { sizes: [m, 9, 1, 1], ..PLAIN }.check(&WIDE);
        Case { sizes: [m, 70, 301, 259], ..PLAIN }.check(&WIDE);
    }
}

#[test]
fn masks_groups_halves_and_strided_caches() {
    for m in [3, 33] {
        let case = Case { heads: [2, 6, 2], sizes: [m, 71, 12, 20], ..PLAIN };
        Case { mask: Some(Bool), layout: Transposed, causal: true, ..case }.check(&WIDE);
        Case { mask: Some(F16), dtype: F16, ..case }.check(&WIDE);
        Case { dtype: BF16, layout: Scattered, ..case }.check(&WIDE);
    }
    Case { sizes: [3, 1500, 8, 8], mask: Some(F32), kv_len: Some((I32, 1400)), ..PLAIN }
        .check(&WIDE);
}

#[test]
fn a_small_device_cuts_heads_and_queries_apart() {
    Case { heads: [1, 4, 2], sizes: [1, 400, 64, 64], ..PLAIN }.check(&CRAMPED);
    let sizes = [40, 1000, 4, 4];
    Case { heads: [1, 1, 1], sizes, mask: Some(F32), causal: true, ..PLAIN }.check(&CRAMPED);
}

#[test]
fn a_length_out_of_range_faults() {
    for (m, kv_len) in [(1, (I32, -1)), (1, (I32, 101)), (1, (I64, 1 << 32)), (20, (U32, 101))] {
        let case = Case { sizes: [m, 100, 8, 8], kv_len: Some(kv_len), ..PLAIN };
        assert_eq!(
            case.run(&WIDE),
            Err(DeviceError::Fault(Faults::INDEX_OUT_OF_RANGE)),
            "{case:?}"
        );
    }
}
