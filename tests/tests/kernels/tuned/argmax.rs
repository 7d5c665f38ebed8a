use registry_core::Attr;
use registry_core::DType::{BF16, F16, F32, I32};

use super::array::Layout::{Dense, Scattered, Shifted};
use super::array::{Array, noise};
use super::gpu::{CRAMPED, Gpu, NARROW, WIDE};

#[track_caller]
fn check(gpu: &Gpu, x: &Array, axis: usize) {
    let (mut shape, values) = (x.spec.shape.clone(), x.values());
    let length = shape.remove(axis);
    let inner: usize = shape[axis..].iter().product();
    let first_greatest = |row: usize| {
        let at = |i: usize| values[(row / inner * length + i) * inner + row % inner];
        let greatest = || (0..length).fold(0, |best, i| if at(i) > at(best) { i } else { best });
        (0..length).find(|&i| at(i).is_nan()).unwrap_or_else(greatest) as f64
    };
    let expected: Vec<_> = (0..values.len() / length).map(first_greatest).collect();
    let actual = gpu.run("argmax", &[x], &[("axis", Attr::Int(axis as i64))], (I32, &shape));
    assert_eq!(actual.unwrap(), expected, "{:?}", x.spec);
}

#[test]
fn rows_of_every_length() {
    for shape in [[300, 1], [70, 4], [9, 129], [3, 4096], [1, 50_257], [2, 200_000], [1, 200_001]] {
        check(&WIDE, &Array::random(F32, &shape, Dense, 1), 1);
    }
    check(&NARROW, &Array::random(F32, &[100_000], Dense, 1), 0);
    check(&CRAMPED, &Array::random(F32, &[50, 1000], Dense, 1), 1);
}

#[test]
fn other_axes_and_layouts() {
    check(&WIDE, &Array::random(F32, &[1000, 40], Dense, 1), 0);
    check(&WIDE, &Array::random(F16, &[3, 50, 5], Shifted, 1), 1);
    check(&WIDE, &Array::random(BF16, &[7, 3000], Scattered, 1), 1);
}

#[test]
fn the_first_of_equals_wins_and_nan_beats_all() {
    for length in [8, 101, 200_000, 200_001] {
        let value = |i: usize| match (i / length, i % length) {
            (0, _) => f64::NEG_INFINITY,
            (1, _) => 0.0 * noise(1, i),
            (2, _) => (3.0 * noise(1, i)).round(),
            (3, column) if column > length / 2 => f64::NAN.copysign(noise(1, i)),
            (3, _) => f64::INFINITY,
            (_, column) => column as f64 - 1e6,
        };
        check(&WIDE, &Array::of(F32, &[5, length], Dense, value), 1);
    }
}
