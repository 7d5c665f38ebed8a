//! `eigh`, on matrices whose eigenvalues are known.

use std::f64::consts::PI;

use fastrand::Rng;
use registry_core::DType::F64;
use registry_core::{Device, Dispatch, OpSpec, Operand, OperandSpec};

use crate::harness::{assert_near, open};

/// The eigenvalues, and the matrix whose columns are the eigenvectors.
fn eigh(a: &[f64], n: usize) -> [Vec<f64>; 2] {
    let (device, specs) =
        (open(1, None), [&[n, n][..], &[n], &[n, n]].map(|it| OperandSpec::contiguous(F64, it)));
    let buffers = specs.each_ref().map(|spec| device.alloc(F64, spec.len()).unwrap());
    device.write(&buffers[0], 0, bytemuck::cast_slice(a)).unwrap();
    let kernel = device
        .prepare(&OpSpec::new("eigh", specs[..1].to_vec(), specs[1..].to_vec()))
        .unwrap()
        .kernel;
    let operands =
        [0, 1, 2].map(|at| Operand::new(&buffers[at], 0, &specs[at].shape, &specs[at].strides));
    // SAFETY: the buffers and views were made from the op spec.
    device
        .submit(&[unsafe { Dispatch::new(&kernel, &operands[..1], &operands[1..], &[]) }])
        .unwrap();
    [1, 2].map(|at| {
        let mut values = vec![0.0; specs[at].len()];
        device.read(&buffers[at], 0, bytemuck::cast_slice_mut(&mut values)).unwrap();
        values
    })
}

#[test]
fn spread_repeated_and_graded_spectra_are_found_behind_any_rotation() {
    let rng = &mut Rng::with_seed(50);
    let spectra: [fn(f64) -> f64; 4] =
        [|t| -(PI * t).cos(), |t| (3.0 * t).floor(), |t| 1e-30f64.powf(1.0 - t), |_| 0.0];
    for (n, spectrum) in [1, 2, 3, 18, 100].into_iter().flat_map(|n| spectra.map(|it| (n, it))) {
        let wanted: Vec<f64> = (0..n).map(|at| spectrum(at as f64 / n as f64)).collect();
        let mut a: Vec<f64> =
            (0..n * n).map(|at| if at / n == at % n { wanted[at / n] } else { 0.0 }).collect();
        for (p, q) in (0..8 * n).map(|at| (at % n, (at * at / 3) % n)).filter(|(p, q)| p != q) {
            let (sin, cos) = (7.0 * rng.f64()).sin_cos();
            let rows = (0..n).map(|at| (p * n + at, q * n + at));
            for (x, y) in rows.chain((0..n).map(|at| (at * n + p, at * n + q))) {
                (a[x], a[y]) = (cos * a[x] + sin * a[y], cos * a[y] - sin * a[x]);
            }
        }
        let [values, v] = eigh(&a, n);
        for (i, j) in (0..n * n).map(|at| (at / n, at % n)) {
            assert_near(values[j], wanted[j], 1e-13, (n, "value", j));
            let image: f64 = (0..n).map(|k| a[i * n + k] * v[k * n + j]).sum();
            assert_near(image, values[j] * v[i * n + j], 1e-13, (n, "image", i, j));
            let overlap: f64 = (0..n).map(|k| v[k * n + i] * v[k * n + j]).sum();
            assert_near(overlap, f64::from(i == j), 1e-13, (n, "overlap", i, j));
        }
    }
}
