//! Sums of so many terms of one sign that adding them one after another misses the tolerance.
//!
//! Each input repeats a prime number of rows along the summed axis. The reference sums one period,
//! with each term weighted by how often it occurs, so it stays quick at any length.

use registry_core::DType::{self, F32, F64, I32};

use super::Set;
use super::large::{PERIOD, upload_repeated};
use crate::array::Array;
use crate::call::{Call, call};
use crate::case::{Buffers, Case, Problem, Trial};
use crate::compare::verify;
use crate::input::{Input, input, list};
use crate::reference::Sum;
use registry_runtime::Tensor;

pub fn add(set: &mut Set) {
    for dtype in [F32, F64] {
        set.add(scatter(dtype, [1, 1], 100_000));
    }
    // Rows, and one crowded index on an axis that is longer than the list of indices.
    set.add(scatter(F32, [3, 5], 50_001));
    set.add(scatter(F32, [70_001, 2], 50_001));

    let sums = |shape: &[usize], axes: &[i64]| call("sum", [terms(F32, shape)]).ints("axes", axes);
    set.add(reduction(sums(&[3], &[0]), 400_003, "columns"));
    set.add(reduction(sums(&[32, 32], &[0, 1, 2]), 2_003, "every-axis"));
    set.add(reduction(sums(&[2, 32, 3], &[0, 2]), 10_007, "alternate-axes"));

    for (m, n, k) in [(2, 2, 1_000_003), (1, 5, 30_011), (1, 5, 300_007), (17, 19, 40_009)] {
        set.add(product(F32, m, n, k));
    }
    set.add(product(F64, 2, 3, 300_007));
    set.add(convolution(300_007));
    set.add(attention(60_013));
    if set.full {
        set.add(scatter(F32, [1, 1], 20_000_000));
        set.add(product(F32, 2, 2, 20_000_000));
        set.add(product(F32, 70, 66, 500_009));
    }
}

/// One period of rows of this shape.
fn terms(dtype: DType, row: &[usize]) -> Input {
    input(dtype, &[&[PERIOD], row].concat()).between(0.05, 0.15)
}

/// The sum of `term(i % PERIOD)` for each `i` below `len`.
fn repeated_sum(len: usize, term: impl Fn(usize) -> f64) -> Sum {
    Sum::of((0..PERIOD).map(|at| term(at) * (len - at).div_ceil(PERIOD) as f64))
}

/// A case in which `run` makes the output's true values and the operands.
fn case(
    call: Call,
    label: String,
    run: impl Fn(&Trial<'_>, &[Array]) -> Result<(Array<Sum>, Vec<Tensor>), Problem>
    + Send
    + Sync
    + 'static,
) -> Case {
    let case = call.case_with(format!("large/long-sum/{label}"), move |call, trial| {
        let arrays = call.generate(trial);
        let (sums, operands) = run(trial, &arrays)?;
        let outputs = call.run(trial, &operands)?;
        verify("the sums", &sums.map(Sum::estimate), &outputs[0], call.tolerance())
    });
    case.on(Buffers::Plain).alone()
}

/// Adds `len` rows of 0.1 to the last row of a target.
fn scatter(dtype: DType, shape @ [rows, width]: [usize; 2], len: usize) -> Case {
    let values = input(dtype, &[PERIOD, width]).cycle(&[0.1]);
    let operands = [input(dtype, &shape), list(I32, &[-1.0; PERIOD]), values];
    case(
        call("scatter_add", operands),
        format!("{len}-into-{rows}x{width}"),
        move |trial, arrays| {
            let [target, indices, values] = [0, 1, 2].map(|at| &arrays[at]);
            let sums = Array::from_fn(dtype, &shape, |at| {
                let added =
                    if at[0] + 1 == rows { values.items[0].float() * len as f64 } else { 0.0 };
                Sum::of([target.at(at).float(), added])
            });
            let [indices, values] =
                [indices, values].map(|array| upload_repeated(trial, array, len));
            Ok((sums, vec![trial.upload(target)?, indices?, values?]))
        },
    )
}

/// `sum` over some axes, the first among them.
fn reduction(sum: Call, len: usize, label: &str) -> Case {
    let reference = sum.clone();
    case(sum, label.into(), move |trial, arrays| {
        let x = &arrays[0];
        let row = |at: usize| {
            let width = x.items.len() / PERIOD;
            let shape = [&[1], &x.shape[1..]].concat();
            Array::new(x.dtype, &shape, x.items[at * width..][..width].to_vec())
        };
        let totals: Vec<_> =
            (0..PERIOD).map(|at| reference.expected(&[row(at)]).remove(0)).collect();
        let sums = Array::from_fn(x.dtype, &totals[0].shape, |index| {
            repeated_sum(len, |at| totals[at].at(index).value.float())
        });
        Ok((sums, vec![upload_repeated(trial, x, len)?]))
    })
}

/// `aᵀ b`, for `k` rows of `m` and of `n` columns.
fn product(dtype: DType, m: usize, n: usize, k: usize) -> Case {
    let matmul = call("matmul", [terms(dtype, &[m]), terms(dtype, &[n])]).flag("transpose_a", true);
    case(matmul, format!("{m}x{k}x{n}"), move |trial, arrays| {
        let (a, b) = (&arrays[0], &arrays[1]);
        let sums = Array::from_fn(dtype, &[m, n], |out| {
            repeated_sum(k, |at| a.at(&[at, out[0]]).float() * b.at(&[at, out[1]]).float())
        });
        Ok((sums, vec![upload_repeated(trial, a, k)?, upload_repeated(trial, b, k)?]))
    })
}

/// A window of `len` by 2 that fits its image in two places.
fn convolution(len: usize) -> Case {
    case(
        call("conv2d", [terms(F32, &[3]), terms(F32, &[2])]),
        len.to_string(),
        move |trial, arrays| {
            let (x, weight) = (&arrays[0], &arrays[1]);
            let sums = Array::from_fn(F32, &[1, 2], |out| {
                let tap = |at, column| {
                    x.at(&[at, out[1] + column]).float() * weight.at(&[at, column]).float()
                };
                repeated_sum(len, |at| tap(at, 0) + tap(at, 1))
            });
            Ok((sums, vec![upload_repeated(trial, x, len)?, upload_repeated(trial, weight, len)?]))
        },
    )
}

/// Queries of zeros weigh all `len` keys alike, so each result is the mean of a column of values.
fn attention(len: usize) -> Case {
    let operands = [input(F32, &[2, 4]).cycle(&[0.0]), terms(F32, &[4]), terms(F32, &[4])];
    case(call("attention", operands), len.to_string(), move |trial, arrays| {
        let [q, k, v] = [0, 1, 2].map(|at| &arrays[at]);
        let means = Array::from_fn(F32, &[2, 4], |out| {
            repeated_sum(len, |at| v.at(&[at, out[1]]).float() / len as f64)
        });
        let [k, v] = [k, v].map(|array| upload_repeated(trial, array, len));
        Ok((means, vec![trial.upload(q)?, k?, v?]))
    })
}
