//! Work that would take one invocation past llvmpipe's 65,535 loop trips, on a device with so few
//! compute units that nothing is split to fill it. Equal terms all round the same way, which is the
//! hardest case for a long sum.

use registry_core::Attr;
use registry_core::DType::{Bool, F32, I32};

use super::array::Layout::Dense;
use super::array::{Array, assert_close};
use super::gpu::NARROW;

const TENTH: f64 = 0.1f32 as f64;

/// Within the 16 units of `matmul` and `attention`.
#[track_caller]
fn assert_all_near(case: &str, actual: &[f64], expected: f64) {
    let slack = |expected: f64| 16.0 * f64::from(f32::EPSILON) * expected;
    assert_close(case, F32, actual, &vec![expected; actual.len()], slack);
}

#[test]
fn products_with_a_long_inner_axis() {
    for [m, n, k] in [[2, 2, 2_000_000], [9, 9, 1_100_000], [1, 600, 40_000], [60, 100, 9000]] {
        let (a, b) = (Array::constant(F32, &[m, k], TENTH), Array::constant(F32, &[k, n], 1.0));
        let actual = NARROW.run("matmul", &[&a, &b], &[], (F32, &[m, n])).unwrap();
        assert_all_near(&format!("{m} x {n} x {k}"), &actual, TENTH * k as f64);
    }
    let k = 1_000_003;
    let (row, column) =
        (Array::constant(F32, &[1, k], TENTH), Array::of(F32, &[k, 1], Dense, |_| 1.0));
    let actual = NARROW.run("matmul", &[&row, &column], &[], (F32, &[1, 1])).unwrap();
    assert_all_near("a dot product", &actual, TENTH * k as f64);
}

#[test]
fn attention_over_many_keys() {
    // Three heads fill the device.
    for [m, n, d] in [[16, 2048, 4], [16, 65_536, 128], [1, 200_000, 4]] {
        let q = Array::constant(F32, &[3, m, d], 0.0);
        let cache = |width| Array::constant(F32, &[3, n, width], TENTH);
        let attrs = [("scale", Attr::Float(1.0))];
        let actual =
            NARROW.run("attention", &[&q, &cache(d), &cache(4)], &attrs, (F32, &[3, m, 4]));
        assert_all_near(&format!("{m} queries, {n} keys"), &actual.unwrap(), TENTH);
    }
}

#[test]
fn attention_over_a_cache_that_is_mostly_masked_nan() {
    let (m, n) = (16, 50_000);
    let is_written = |key: usize| key % 50 == 49;
    let value = |at: usize| if is_written(at % n) { (at % n) as f64 } else { f64::NAN };
    let (q, cache) =
        (Array::constant(F32, &[3, m, 1], 0.0), Array::of(F32, &[3, n, 1], Dense, value));
    let mask = Array::of(Bool, &[3, m, n], Dense, |at| is_written(at % n).into());
    let attrs = [("scale", Attr::Float(1.0)), ("mask", Attr::Input(3))];
    let actual = NARROW.run("attention", &[&q, &cache, &cache, &mask], &attrs, (F32, &[3, m, 1]));
    assert_all_near("the mean of the written keys", &actual.unwrap(), (49 + n - 1) as f64 / 2.0);
}

#[test]
fn argmax_of_long_rows_that_lie_side_by_side() {
    let (rows, length) = (16, 1_100_000);
    let mut x = Array::of(F32, &[1, length], Dense, |at| at as f64);
    (x.spec.shape[0], x.spec.strides[0]) = (rows, 0);
    let actual = NARROW.run("argmax", &[&x], &[("axis", Attr::Int(1))], (I32, &[rows])).unwrap();
    assert_eq!(actual, vec![(length - 1) as f64; rows]);
}

#[test]
fn a_norm_of_a_row_with_many_chunks() {
    let length = 3_000_000;
    let (x, weight) =
        (Array::constant(F32, &[3, length], TENTH), Array::constant(F32, &[length], 1.0));
    let actual =
        NARROW.run("rms_norm", &[&x, &weight], &[("eps", Attr::Float(0.0))], (F32, &[3, length]));
    assert_all_near("a constant row", &actual.unwrap(), 1.0);
}
