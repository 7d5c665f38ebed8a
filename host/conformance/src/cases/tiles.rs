//! Products that make a GPU backend choose each of its tiles. It takes the largest that leaves few
//! compute units idle, so their rows are in proportion to the number of those.

use registry_core::DType::{BF16, F16, F32};

use super::Set;
use super::large::{PERIOD, upload_repeated, verify_repeating};
use crate::call::{Call, call};
use crate::case::{Buffers, Case};
use crate::input::input;

/// Rows for each compute unit, columns, and `k`, which goes round the longest pipeline.
const PRODUCTS: [[usize; 3]; 17] = [
    [1, 24, 584],
    [1, 24, 1160],
    [4, 56, 4104],
    [4, 248, 584],
    [8, 56, 4104],
    [16, 24, 584],
    [32, 24, 584],
    [64, 24, 584],
    [64, 56, 584],
    [64, 120, 1160],
    [128, 24, 584],
    [128, 120, 584],
    [128, 152, 584],
    [128, 184, 584],
    [128, 248, 584],
    [128, 248, 1160],
    [384, 248, 584],
];
const CONVOLUTIONS: [[usize; 3]; 4] =
    [[64, 56, 608], [64, 120, 608], [256, 120, 1184], [128, 248, 1184]];

pub fn add(set: &mut Set) {
    for (turn, dtype) in [F16, BF16, F32].into_iter().enumerate() {
        for (step, sizes @ [_, columns, _]) in PRODUCTS.into_iter().enumerate() {
            // Some tiles are only for a transposed `b`.
            let transposed = columns % 64 < 56 || sizes == [64, 56, 584] || (turn + step) % 2 == 1;
            set.add(case(sizes, move |k| {
                let b = if transposed { [columns, k] } else { [k, columns] };
                let matmul = call("matmul", [input(dtype, &[PERIOD, k]), input(dtype, &b)]);
                matmul.flag("transpose_b", transposed).flag("tf32", dtype == F32)
            }));
        }
        for sizes @ [_, filters, _] in CONVOLUTIONS {
            // An image is one window, and so one row.
            let operand = move |count, k: usize| input(dtype, &[count, k / 4, 2, 2]);
            set.add(case(sizes, move |k| {
                call("conv2d", [operand(PERIOD, k), operand(filters, k)])
            }));
        }
    }
}

fn case(
    [rows, columns, k]: [usize; 3],
    of_k: impl Fn(usize) -> Call + Send + Sync + 'static,
) -> Case {
    let name = format!("large/tiles/{rows}-rows-a-unit-by-{columns}-by-{k}");
    let case = of_k(0).case_with(name, move |_, trial| {
        let entry = trial.device.entry();
        let counts = [entry.details.get("multiprocessors"), entry.limits.get("compute_units")];
        // A device that is no GPU gets a small product.
        let (units, k) = match counts.into_iter().find_map(|count| count?.as_u64()) {
            Some(units) => (units.clamp(6, 512) as usize, k),
            None => (6, 40),
        };
        let (call, rows) = (of_k(k), rows * (units - 2) - 3);
        let arrays = call.generate(trial);
        let inputs = [upload_repeated(trial, &arrays[0], rows)?, trial.upload(&arrays[1])?];
        let output = call.run(trial, &inputs)?.remove(0);
        verify_repeating(&call.expected(&arrays)[0], &output, call.tolerance())
    });
    case.on(Buffers::Plain)
}
