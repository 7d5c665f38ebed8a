use registry_core::DType::{self, BF16, F16, F32};
use registry_core::DeviceError;

use super::array::Layout::{self, Dense, Scattered, Shared, Shifted, Transposed};
use super::array::{Array, assert_close, noise};
use super::gpu::{CRAMPED, Gpu, NARROW, WIDE};

#[track_caller]
fn compare(gpu: &Gpu, a: &Array, b: &Array) {
    let (batch, &[m, k]) = a.spec.shape.split_last_chunk().unwrap();
    let n = *b.spec.shape.last().unwrap();
    let mut expected = Vec::new();
    for (a, b) in a.values().chunks(m * k).zip(b.values().chunks(k * n)) {
        for row in a.chunks(k) {
            let mut sums = vec![0.0; n];
            for (scale, b) in row.iter().zip(b.chunks(n)) {
                sums.iter_mut().zip(b).for_each(|(sum, b)| *sum += scale * b);
            }
            expected.extend(sums);
        }
    }
    let (dtype, shape) = (a.spec.dtype, [batch, &[m, n]].concat());
    let actual = gpu.run("matmul", &[a, b], &[], (dtype, &shape)).unwrap();
    let case = format!("{:?} by {:?}", a.spec, b.spec);
    assert_close(&case, dtype, &actual, &expected, |_| 2e-6 * (k as f64).sqrt());
}

#[track_caller]
fn check(gpu: &Gpu, dtype: DType, batch: &[usize], [m, n, k]: [usize; 3], layouts: [Layout; 2]) {
    let a = Array::random(dtype, &[batch, &[m, k]].concat(), layouts[0], 1);
    let b = Array::random(dtype, &[batch, &[k, n]].concat(), layouts[1], 2);
    compare(gpu, &a, &b);
}

#[test]
fn every_tile_is_right_to_its_edges() {
    for layouts in [[Dense, Dense], [Transposed, Transposed]] {
        check(&NARROW, F32, &[], [252, 248, 27], layouts);
        check(&NARROW, F32, &[], [60, 252, 8], layouts);
    }
    check(&NARROW, F32, &[], [127, 255, 3], [Transposed, Dense]);
    check(&NARROW, F32, &[], [63, 191, 41], [Dense, Transposed]);
    for sizes in [[9, 9, 1], [33, 31, 16], [12, 68, 49]] {
        check(&WIDE, F32, &[], sizes, [Dense, Dense]);
    }
}

#[test]
fn long_sums_are_split() {
    check(&WIDE, F32, &[], [16, 20, 5001], [Dense, Dense]);
    check(&WIDE, F16, &[2], [9, 11, 2000], [Dense, Transposed]);
    check(&WIDE, F32, &[], [1, 1, 300_001], [Dense, Dense]);
    check(&WIDE, F32, &[], [1, 8, 40_000], [Dense, Dense]);
    check(&WIDE, BF16, &[2], [7, 3, 30_001], [Transposed, Dense]);
}

#[test]
fn thin_products_run_either_way_round() {
    for layout in [Dense, Transposed] {
        for [few, many, k] in [[1, 2304, 96], [1, 44, 3072], [3, 101, 77], [8, 36, 260], [1, 1, 1]]
        {
            check(&WIDE, F32, &[], [few, many, k], [Dense, layout]);
            check(&NARROW, F32, &[], [many, few, k], [layout, Dense]);
        }
    }
}

#[test]
fn batches_and_odd_layouts() {
    for sizes in [[12, 20, 12], [1, 20, 12]] {
        for layouts in [[Dense, Shared], [Shared, Dense], [Scattered, Shifted]] {
            check(&WIDE, F32, &[3, 2], sizes, layouts);
        }
    }
    check(&WIDE, F32, &[5], [3, 20, 12], [Dense, Shared]);
}

#[test]
fn halves_accumulate_in_f32() {
    check(&WIDE, F16, &[], [36, 40, 100], [Transposed, Dense]);
    check(&WIDE, BF16, &[], [35, 37, 101], [Shifted, Dense]);
    check(&WIDE, F16, &[], [1, 37, 1001], [Dense, Dense]);
    check(&WIDE, BF16, &[], [2, 37, 1000], [Dense, Transposed]);
}

#[test]
fn padding_turns_no_infinity_into_nan() {
    for ([m, n, k], layout) in
        [([20, 20, 19], Dense), ([1, 20, 19], Dense), ([1, 20, 19], Transposed)]
    {
        for step in [0, k - 1] {
            let value = |i| if i % k == step { f64::INFINITY } else { noise(1, i) };
            compare(
                &WIDE,
                &Array::of(F32, &[m, k], Dense, value),
                &Array::random(F32, &[k, n], layout, 2),
            );
        }
    }
}

#[test]
fn operands_past_the_binding_limit_are_cut() {
    check(&CRAMPED, F32, &[], [300, 260, 20], [Dense, Dense]);
    check(&CRAMPED, F32, &[], [1, 1001, 96], [Dense, Transposed]);
    check(&CRAMPED, F32, &[], [1, 96, 1001], [Dense, Dense]);
    check(&CRAMPED, F16, &[2], [12, 300, 301], [Dense, Dense]);
}

#[test]
fn integers_are_declined() {
    let a = Array::of(DType::I32, &[2, 2], Dense, |_| 1.0);
    let declined = WIDE.run("matmul", &[&a, &a], &[], (DType::I32, &[2, 2]));
    assert_eq!(declined, Err(DeviceError::Unsupported("no `matmul` kernel takes i32".into())));
}
