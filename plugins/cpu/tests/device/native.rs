//! The library ops that work along rows.

use fastrand::Rng;
use registry_core::DType::{self, BF16, F16, F32};
use registry_core::{Attr, Device, DeviceError, OpSpec, OperandSpec};

use crate::harness::{
    Array, assert_near, compute, coordinates, decode, epsilon, named, open, random_shape,
};

#[test]
fn softmax_handles_large_and_masked_scores() {
    let (device, rng) = (open(3, None), &mut Rng::with_seed(9));
    for case in 0..60 {
        let (dtype, log, rank) = ([F32, F16, BF16][case % 3], rng.bool(), rng.usize(1..4));
        let shape = random_shape(rng, rank, if case < 6 { 60_000 } else { 6000 });
        let score = |rng: &mut Rng| {
            if rng.u8(..9) == 0 { f64::NEG_INFINITY } else { 200.0 + 8.0 * rng.f64() }
        };
        let inputs = [Array::random(rng, dtype, &shape, score)];
        let op = named(if log { "log_softmax" } else { "softmax" })
            .with("axis", Attr::Int(rank as i64 - 1));
        let (got, len) = (compute(&device, op, &inputs, dtype, &shape), shape[rank - 1]);
        for (row, got) in inputs[0].values().chunks(len).zip(got.chunks(len)) {
            let total: f64 = row.iter().map(|x| x.exp()).sum();
            for (x, &got) in row.iter().zip(got) {
                let want = if log { x - total.ln() } else { x.exp() / total };
                let floor = if log { 1.0 } else { 1e-4 };
                let tolerance = (epsilon(dtype) + 5e-7) * want.abs().clamp(floor, 1e3);
                assert_near(decode(dtype, got), want, tolerance, case);
            }
        }
    }
}

#[test]
fn norms_keep_their_digits_far_from_zero() {
    let (device, rng) = (open(3, None), &mut Rng::with_seed(10));
    for case in 0..60 {
        let (dtype, centred, rank) = ([F32, F16, BF16][case % 3], rng.bool(), rng.usize(1..4));
        let (shape, offset) = (random_shape(rng, rank, 6000), [0.0, 1e4][case % 2]);
        let trailing = &shape[rng.usize(..rank)..];
        let mut inputs = vec![Array::random(rng, dtype, &shape, |rng| offset + rng.f64())];
        inputs.extend(
            (0..1 + u8::from(centred)).map(|_| Array::random(rng, dtype, trailing, Rng::f64)),
        );
        let op =
            named(if centred { "layer_norm" } else { "rms_norm" }).with("eps", Attr::Float(1e-5));
        let got = compute(&device, op, &inputs, dtype, &shape);
        let (weight, len) = (inputs[1].values(), inputs[1].spec.len());
        let bias = inputs.get(2).map_or(vec![0.0; len], Array::values);
        for (row, got) in inputs[0].values().chunks(len).zip(got.chunks(len)) {
            let mean = if centred { row.iter().sum::<f64>() / len as f64 } else { 0.0 };
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
            for at in 0..len {
                let want = (row[at] - mean) / (variance + 1e-5).sqrt() * weight[at] + bias[at];
                assert_near(
                    decode(dtype, got[at]),
                    want,
                    2.0 * epsilon(dtype) * (1.0 + want.abs()),
                    case,
                );
            }
        }
    }
}

#[test]
fn argmax_gives_the_first_nan_or_else_the_first_greatest() {
    let (device, rng) = (open(3, None), &mut Rng::with_seed(11));
    for case in 0..120 {
        let (dtype, rank) = (DType::STORED[case % 9], 1 + case % 4);
        let shape = if case % 60 == 0 { vec![400_000] } else { random_shape(rng, rank, 9000) };
        let (axis, mut kept) = (rng.usize(..rank), shape.clone());
        let len = kept.remove(axis);
        let value = |rng: &mut Rng| {
            if rng.usize(..3 * len) == 0 { f64::NAN } else { rng.usize(..len) as f64 }
        };
        let inputs = [Array::random(rng, dtype, &shape, value)];
        let op = named("argmax").with("axis", Attr::Int(axis as i64));
        let got = compute(&device, op, &inputs, DType::I32, &kept);
        for (mut place, got) in coordinates(&kept).zip(got) {
            place.insert(axis, 0);
            let along = |at| {
                place[axis] = at;
                inputs[0].value(&place)
            };
            let line: Vec<f64> = (0..len).map(along).collect();
            let peak = line.iter().copied().fold(f64::MIN, f64::max);
            let want =
                line.iter().position(|x| x.is_nan()).or(line.iter().position(|&x| x == peak));
            assert_eq!(Some(got as usize), want, "case {case}");
        }
    }
}

#[test]
fn unknown_ops_and_attributes_are_declined() {
    let matrix = OperandSpec::contiguous(F32, &[2, 2]);
    let op = |name| OpSpec::new(name, vec![matrix.clone(); 2], vec![matrix.clone()]);
    for op in [op("acme.fft"), op("matmul").with("alpha", Attr::Float(2.0))] {
        assert!(matches!(open(1, None).prepare(&op), Err(DeviceError::Unsupported(_))));
    }
}
