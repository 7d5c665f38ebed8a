use registry_core::Attr;
use registry_core::DType::{BF16, F16, F32};

use super::array::Layout::{Dense, Scattered, Shifted, Transposed};
use super::array::{Array, assert_close, noise};
use super::gpu::{CRAMPED, Gpu, NARROW, WIDE};

const OPS: [&str; 4] = ["softmax", "log_softmax", "rms_norm", "layer_norm"];
const EPS: f64 = 1e-5;

fn reference(op: &str, row: &[f64], weight: &[f64], bias: &[f64]) -> Vec<f64> {
    let count = row.len() as f64;
    let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = row.iter().map(|x| (x - top).exp()).sum();
    let mean = if op == "layer_norm" { row.iter().sum::<f64>() / count } else { 0.0 };
    let spread = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count + EPS).sqrt();
    let element = |(i, x): (usize, &f64)| match op {
        "softmax" => (x - top).exp() / total,
        "log_softmax" => x - top - total.ln(),
        "rms_norm" => x / spread * weight[i],
        _ => (x - mean) / spread * weight[i] + bias[i],
    };
    row.iter().enumerate().map(element).collect()
}

/// Runs `op` over the last `axes` axes.
#[track_caller]
fn check(gpu: &Gpu, op: &str, x: &Array, axes: usize) {
    let (dtype, shape) = (x.spec.dtype, x.spec.shape.as_slice());
    let first = shape.len() - axes;
    let [weight, bias] = [3, 4].map(|seed| Array::random(dtype, &shape[first..], Dense, seed));
    let (inputs, attr) = match op {
        "rms_norm" => (vec![x, &weight], ("eps", Attr::Float(EPS))),
        "layer_norm" => (vec![x, &weight, &bias], ("eps", Attr::Float(EPS))),
        _ => (vec![x], ("axis", Attr::Int(first as i64))),
    };
    let actual = gpu.run(op, &inputs, &[attr], (dtype, shape)).unwrap();
    let (weight, bias) = (weight.values(), bias.values());
    let expected: Vec<_> = x
        .values()
        .chunks(weight.len())
        .flat_map(|row| reference(op, row, &weight, &bias))
        .collect();
    // Elsewhere a small result can be the difference of terms near 1.
    let floor = if op == "softmax" { 0.0 } else { 3e-6 };
    let slack = |expected: f64| floor + 3e-6 * expected.abs();
    assert_close(&format!("{op} of {:?}", x.spec), dtype, &actual, &expected, slack);
}

fn wide(shape: &[usize]) -> Array {
    Array::of(F32, shape, Dense, |i| 8.0 * noise(1, i))
}

#[test]
fn rows_held_in_registers() {
    for shape in [[300, 1], [67, 4], [35, 128], [5, 129], [3, 768], [2, 4096], [3, 4100]] {
        OPS.iter().for_each(|op| check(&WIDE, op, &wide(&shape), 1));
    }
    check(&WIDE, "softmax", &wide(&[2, 16_383]), 1);
}

#[test]
fn rows_read_twice() {
    for op in OPS {
        check(&NARROW, op, &wide(&[3, 20_000]), 1);
        check(&WIDE, op, &wide(&[2, 50_257]), 1);
    }
    check(&NARROW, "layer_norm", &wide(&[2, 100_000]), 1);
}

#[test]
fn halves_and_odd_layouts() {
    check(&WIDE, "softmax", &Array::random(F16, &[7, 33], Shifted, 1), 1);
    check(&WIDE, "log_softmax", &Array::random(F32, &[3, 7, 12], Transposed, 1), 1);
    check(&WIDE, "rms_norm", &Array::random(BF16, &[2, 3, 64], Dense, 1), 1);
    check(&WIDE, "layer_norm", &Array::random(F32, &[5, 3, 7], Scattered, 1), 2);
    check(&WIDE, "layer_norm", &Array::random(F16, &[8], Dense, 1), 1);
}

#[test]
fn a_small_device_cuts_the_rows_apart() {
    check(&CRAMPED, "softmax", &wide(&[700, 100]), 1);
    check(&CRAMPED, "layer_norm", &wide(&[3, 30_000]), 1);
}

#[test]
fn variance_does_not_cancel() {
    for length in [768, 50_257] {
        check(&WIDE, "layer_norm", &Array::of(F32, &[2, length], Dense, |i| 1e5 + noise(1, i)), 1);
        check(&WIDE, "layer_norm", &Array::of(F32, &[2, length], Dense, |_| 1234.567), 1);
    }
}

#[test]
fn infinities_and_nan_stay_in_their_rows() {
    for length in [129, 50_257] {
        let value = |i: usize| match (i / length, i % length) {
            (0, _) | (1, 0..100) => f64::NEG_INFINITY,
            (2, 77) => f64::INFINITY,
            (3, 128) => f64::NAN,
            _ => noise(1, i),
        };
        let x = Array::of(F32, &[5, length], Dense, value);
        OPS.iter().for_each(|op| check(&WIDE, op, &x, 1));
    }
}

#[test]
fn softmax_of_huge_values_is_finite() {
    let values = [3e38, 3e38, -3e38, 0.0, f32::MIN.into(), f32::MIN.into(), f32::MIN.into(), -3e38];
    check(&WIDE, "softmax", &Array::of(F32, &[2, 4], Dense, |i| values[i]), 1);
    check(&WIDE, "softmax", &Array::of(F32, &[1, 4], Dense, |_| f32::MIN.into()), 1);
}
