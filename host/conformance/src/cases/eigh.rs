//! `eigh`, whose vectors are not unique, and so is judged by its defining properties.

use registry_core::DType::{self, F16, F32};
use registry_core::Faults;

use super::{FLOATS, NAN, Set, label};
use crate::array::Array;
use crate::call::{Call, call};
use crate::case::{Buffers, Outcome, Trial, ensure};
use crate::compare::download;
use crate::input::{Input, input};
use crate::layout::Layout;
use crate::reference::Sum;
use crate::tolerance::{Tolerance, epsilon};

pub fn add(set: &mut Set) {
    let sizes = set.either(&[1], &[1, 2, 16, 33, 64, 65]);
    let mut add = |a: Input, name: &str| {
        // It makes thousands of small buffers, and checking each guard would take minutes.
        set.add(call("eigh", [a]).case_with(name, run).on(Buffers::Plain));
    };
    for &dtype in FLOATS {
        add(input(dtype, &[2, 5, 5]), "values");
    }
    for n in sizes {
        add(input(F32, &[n, n]), &label(&[n, n]));
    }
    let a = input(F32, &[2, 5, 5]);
    add(a.clone().cycle(&[1.0]).plant(25..50, 0.0), "repeated-values");
    add(a.clone().between(-1e25, 1e25), "huge");
    add(a.clone().between(-1e-25, 1e-25), "tiny");
    add(a.clone().plant([1, 9, 28], NAN), "upper-triangle-unread");
    add(input(F32, &[12, 12]).laid(Layout::Transposed), "transposed");
    add(input(F32, &[0, 3, 3]), "empty-batch");
    set.add(
        call("eigh", [a.plant([5], NAN)]).faults("nan", Faults::NOT_CONVERGED).on(Buffers::Plain),
    );
}

fn run(call: &Call, trial: &mut Trial<'_>) -> Outcome {
    let inputs = call.generate(trial);
    let outputs = call.run(trial, &call.upload(trial, &inputs)?)?;
    ensure(outputs.len() == 2, "eigh must give values and vectors")?;
    judge(&inputs[0], &download(&outputs[0])?, &download(&outputs[1])?)
}

/// The error allowed in an `n` by `n` decomposition, relative to the matrix's Frobenius norm.
fn allowed(dtype: DType, n: usize) -> f64 {
    let storage = match dtype {
        F16 => half::f16::EPSILON.into(),
        DType::BF16 => half::bf16::EPSILON.into(),
        _ => 0.0,
    };
    Tolerance::of("eigh").units * epsilon(dtype) * (n as f64).sqrt() + 2.0 * storage
}

fn judge(a: &Array, values: &Array, vectors: &Array) -> Outcome {
    let shaped = vectors.shape == a.shape && values.shape == a.shape[..a.rank() - 1];
    ensure(shaped && [values.dtype, vectors.dtype] == [a.dtype; 2], "wrong shapes or dtypes")?;
    let n = a.shape[a.rank() - 1];
    let allowed = allowed(a.dtype, n);
    let (a, values, vectors) = (a.floats(), values.floats(), vectors.floats());
    for (matrix, w) in values.chunks(n).enumerate() {
        let (a, v) = (&a[matrix * n * n..], &vectors[matrix * n * n..]);
        let entry = |i: usize, j: usize| a[i.max(j) * n + i.min(j)];
        let norm = Sum::of((0..n * n).map(|at| entry(at / n, at % n).powi(2))).value().sqrt();
        ensure(w.is_sorted(), format!("the values of matrix {matrix} don't ascend: {w:?}"))?;
        for (i, j) in (0..n * n).map(|at| (at / n, at % n)) {
            let within = |what: &str, error: f64, bound: f64| {
                let message = format!(
                    "{what} is {error:e} at [{i}, {j}] of matrix {matrix}, over {bound:.1e}"
                );
                ensure(error.abs() <= bound, message)
            };
            let image = Sum::of((0..n).map(|k| entry(i, k) * v[k * n + j])).value();
            within("A V - V diag(w)", image - w[j] * v[i * n + j], allowed * norm)?;
            let overlap = Sum::of((0..n).map(|k| v[k * n + i] * v[k * n + j])).value();
            within("V'V - I", overlap - f64::from(i == j), allowed)?;
        }
    }
    Ok(())
}
