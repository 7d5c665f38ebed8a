//! Sizes past the limits of one dispatch, one binding and 32-bit indices.
//!
//! A large input repeats a prime number of rows, so the reference computes only those, and an index
//! that wraps at a power of two lands on a different value.

use registry_core::DType::{self, BF16, F16, F32, I32, U8, U32};
use registry_core::DeviceError;

use super::Set;
use crate::array::{Array, Value};
use crate::call::{Call, call};
use crate::case::{Buffers, Case, Outcome, Problem, Trial, ensure};
use crate::compare::{compare, verify, verify_exact};
use crate::input::{Input, input, list};
use crate::layout::Layout;
use crate::reference::Sum;
use crate::tolerance::{Estimate, Tolerance};
use registry_runtime::{Attrs, Error, Tensor};

pub const PERIOD: usize = 251;
/// The least limit on one storage binding that a Vulkan driver may have.
const BINDING_BYTES: usize = 128 << 20;

pub fn add(set: &mut Set) {
    let rows = |dtype, rest: &[usize]| input(dtype, &[&[PERIOD], rest].concat());
    let row_sums = |width| call("sum", [rows(F32, &[width])]).ints("axes", &[1]);
    let product = |k, n| call("matmul", [rows(F32, &[k]), input(F32, &[k, n])]);
    let lookup =
        |width| call("gather", [input(F32, &[97, width]), rows(I32, &[]).between(-97.0, 97.0)]);
    let reversed = |dtype, width| {
        call("add", [rows(dtype, &[width]), input(dtype, &[width]).laid(Layout::Reversed)])
    };
    set.add(repeating(reversed(U8, 1021), 66_000, "many-workgroups"));
    set.add(repeating(row_sums(67), 70_001, "many-rows"));
    set.add(repeating(call("softmax", [rows(F32, &[33])]), 70_001, "many-rows"));
    set.add(repeating(
        call("matmul", [rows(F32, &[2, 3]), rows(F32, &[3, 2])]),
        70_001,
        "many-batches",
    ));
    set.add(whole_sum((1 << 22) + 3));
    set.add(many_keys(16, 128, 65_536));
    set.add(many_keys(1, 32, 200_000));
    if !set.full {
        return;
    }
    set.add(many_keys(70, 8, 1_000_000));
    let past = |width: usize| BINDING_BYTES / (4 * width) * 9 / 8;
    set.add(repeating(call("gelu", [rows(F32, &[])]), (1 << 25) + 1, "past-a-binding"));
    set.add(repeating(
        call("cast", [rows(F32, &[])]).text("to", "f16"),
        (1 << 26) + 3,
        "past-a-binding",
    ));
    set.add(repeating(reversed(F32, 1021), past(1021), "past-a-binding"));
    set.add(repeating(row_sums(1021), past(1021), "past-a-binding"));
    set.add(repeating(call("softmax", [rows(F32, &[1024])]), past(1024), "past-a-binding"));
    set.add(repeating(
        call("argmax", [rows(F16, &[515])]).int("axis", 1),
        2 * past(515),
        "past-a-binding",
    ));
    set.add(repeating(product(1024, 8), past(1024), "input-past-a-binding"));
    set.add(repeating(product(4, 1024), past(1024), "output-past-a-binding"));
    set.add(repeating(product(2, 2), 65_536 * 130, "many-tiles-in-a-column"));
    // Enough for the largest tiles, and for a block to take several.
    for dtype in [F16, BF16, F32] {
        for (name, b) in [("plain", [72, 248]), ("transpose-b", [248, 72])] {
            let tall = call("matmul", [rows(dtype, &[72]), input(dtype, &b)]);
            let tall = tall.flag("transpose_b", b[1] == 72).flag("tf32", dtype == F32);
            set.add(repeating(tall, 33_500, &format!("aligned/{name}")));
        }
    }
    set.add(repeating(lookup(256), past(256), "output-past-a-binding"));
    set.add(whole_sum((1 << 25) + 1));
    // Each of these has one large buffer, and room for two more.
    let case =
        |name: &str, dtypes: &[DType], largest: usize, body: fn(&mut Trial<'_>) -> Outcome| {
            let needs = Needs { total: 3 * largest as u64, largest: largest as u64 };
            Case::new(name, dtypes, move |trial| with_memory(trial, needs, body))
                .on(Buffers::Plain)
                .alone()
        };
    set.add(case(
        "gather/f32/large/table-past-a-binding",
        &[F32, I32],
        BINDING_BYTES * 9 / 8,
        large_table,
    ));
    set.add(case(
        "matmul/f32/large/weights-past-a-binding",
        &[F32],
        50_257 * 768 * 4,
        large_weights,
    ));
    if let Ok(bytes) = usize::try_from((1u64 << 32) + (1 << 14)) {
        set.add(case("add/u8/large/past-32-bit-indices", &[U8, U32, I32], bytes, past_32_bits));
    }
}

/// Bytes of device memory.
#[derive(Clone, Copy)]
struct Needs {
    total: u64,
    /// In one buffer.
    largest: u64,
}

/// Runs `body` unless the device is known to lack what it needs.
fn with_memory(
    trial: &mut Trial<'_>,
    Needs { total, largest }: Needs,
    body: impl Fn(&mut Trial<'_>) -> Outcome,
) -> Outcome {
    let entry = trial.device.entry();
    let free = entry.mem_free.or(entry.mem_total);
    // Without a figure, only what any device of today has is tried.
    if free.unwrap_or(1 << 30) < total {
        return Err(Problem::Lacking(format!("needs {} MiB of device memory", total >> 20)));
    }
    let limit = entry.limits.get("max_buffer_bytes").and_then(|limit| limit.as_u64());
    if limit.is_some_and(|limit| limit < largest) {
        return Err(Problem::Lacking(format!("needs a buffer of {} MiB", largest >> 20)));
    }
    let outcome = body(trial);
    match trial.device.trim() {
        Err(Error::Device { error: lost @ DeviceError::Lost(_), .. }) => Err(lost.into()),
        _ => outcome,
    }
}

/// Uploads `array` with its first axis repeated up to `rows`.
pub fn upload_repeated(trial: &Trial<'_>, array: &Array, rows: usize) -> Result<Tensor, Problem> {
    let period = array.to_bytes();
    let mut bytes = period.repeat(rows.div_ceil(PERIOD));
    bytes.truncate(period.len() / PERIOD * rows);
    Ok(trial.device.upload_bytes(array.dtype, [&[rows], &array.shape[1..]].concat(), &bytes)?)
}

/// Runs `call` with each input of `PERIOD` rows repeated, so that its output repeats too.
fn repeating(call: Call, rows: usize, label: &str) -> Case {
    let case = call.case_with(format!("large/{label}"), move |call, trial| {
        let arrays = call.generate(trial);
        let expected = call.expected(&arrays).remove(0);
        let lens = arrays.iter().map(|array| array.items.len()).chain([expected.items.len()]);
        let sizes = lens.map(|len| (len / PERIOD * rows * expected.dtype.size()) as u64);
        let needs =
            Needs { total: 2 * sizes.clone().sum::<u64>(), largest: sizes.max().unwrap_or(0) };
        with_memory(trial, needs, |trial| {
            let upload = |(input, array): (&Input, &Array)| match array.shape[0] {
                PERIOD => upload_repeated(trial, array, rows),
                _ => input.layout.upload(trial, array),
            };
            let tensors =
                call.inputs.iter().zip(&arrays).map(upload).collect::<Result<Vec<_>, _>>()?;
            let output = call.run(trial, &tensors)?.remove(0);
            let shape = [&[rows], &expected.shape[1..]].concat();
            ensure(output.shape() == shape, format!("the output's shape is not {shape:?}"))?;
            verify_repeating(&expected, &output, call.tolerance())
        })
    });
    case.on(Buffers::Plain).alone()
}

pub fn verify_repeating(
    expected: &Array<Estimate>,
    output: &Tensor,
    tolerance: Tolerance,
) -> Outcome {
    let (dtype, bytes) = (expected.dtype, output.to_bytes()?);
    let width = expected.items.len() / PERIOD;
    let mut proved: &[u8] = &[];
    for (number, chunk) in bytes.chunks(expected.items.len() * dtype.size()).enumerate() {
        if !proved.starts_with(chunk) {
            let shape = [chunk.len() / dtype.size() / width, width];
            let part = Array::new(dtype, &shape, expected.items[..shape[0] * width].to_vec());
            let what = format!("the rows from {}", number * PERIOD);
            compare(&what, &part, &Array::from_bytes(dtype, &shape, chunk), tolerance, &[])?;
            proved = chunk;
        }
    }
    Ok(())
}

/// Attention over at least `keys` keys. Repeating all of them equally often changes no result.
fn many_keys(queries: usize, width: usize, keys: usize) -> Case {
    // With even weights and values of one sign, a long sum's rounding errors don't cancel.
    let inputs = [
        input(F32, &[queries, width]).between(-0.1, 0.1),
        input(F32, &[PERIOD, width]),
        input(F32, &[PERIOD, width]).between(0.5, 1.5),
    ];
    let name = format!("large/{queries}-by-{keys}-keys");
    let case = call("attention", inputs).case_with(name, move |call, trial| {
        let arrays = call.generate(trial);
        let [k, v] =
            [1, 2].map(|at| upload_repeated(trial, &arrays[at], keys.next_multiple_of(PERIOD)));
        let outputs = call.run(trial, &[trial.upload(&arrays[0])?, k?, v?])?;
        verify("the output", &call.expected(&arrays)[0], &outputs[0], call.tolerance())
    });
    case.on(Buffers::Plain).alone()
}

fn whole_sum(len: usize) -> Case {
    let sum = call("sum", [input(F32, &[PERIOD]).between(0.05, 0.15)]);
    let case = sum.case_with(format!("large/{len}"), move |call, trial| {
        let x = call.generate(trial).remove(0);
        let repeats = |at: usize| (len - at).div_ceil(PERIOD) as f64;
        let total = Sum::of(x.floats().iter().enumerate().map(|(at, value)| value * repeats(at)));
        let outputs = call.run(trial, &[upload_repeated(trial, &x, len)?])?;
        verify(
            "the sum",
            &Array::new(F32, &[], vec![total.estimate()]),
            &outputs[0],
            call.tolerance(),
        )
    });
    case.on(Buffers::Plain).alone()
}

fn large_table(trial: &mut Trial<'_>) -> Outcome {
    let rows = BINDING_BYTES / 1024 * 9 / 8;
    let table = input(F32, &[PERIOD, 256]).generate(&mut trial.random);
    let edges = [0, BINDING_BYTES / 1024 - 1, BINDING_BYTES / 1024, rows - 1];
    let picks = edges
        .into_iter()
        .enumerate()
        .fold(input(I32, &[99]).between(0.0, rows as f64), |picks, (at, row)| {
            picks.plant([at], row as f64)
        });
    let (picks, gather) = (picks.generate(&mut trial.random), call("gather", []));
    let outputs =
        gather.run(trial, &[upload_repeated(trial, &table, rows)?, trial.upload(&picks)?])?;
    let expected =
        gather.expected(&[table, picks.map(|row| Value::Int(row.int() % PERIOD as i64))]);
    verify("the output", &expected[0], &outputs[0], Tolerance::EXACT)
}

/// A vector times a transposed matrix, as in a language model's last layer.
fn large_weights(trial: &mut Trial<'_>) -> Outcome {
    let [x, weights] =
        [[1, 768], [PERIOD, 768]].map(|shape| input(F32, &shape).generate(&mut trial.random));
    let matmul = call("matmul", []).flag("transpose_b", true);
    let outputs =
        matmul.run(trial, &[trial.upload(&x)?, upload_repeated(trial, &weights, 50_257)?])?;
    verify_repeating(&matmul.expected(&[x, weights])[0], &outputs[0], matmul.tolerance())
}

/// Builds over 2³² bytes on the device, and checks their sum and the rows at each boundary.
fn past_32_bits(trial: &mut Trial<'_>) -> Outcome {
    const WIDTH: usize = 4093;
    let rows = (1u64 << 32).div_ceil(WIDTH as u64) as usize + 2;
    let [column, row] =
        [[PERIOD, 1], [1, WIDTH]].map(|shape| input(U8, &shape).generate(&mut trial.random));
    let run = |op, inputs: &[&Tensor]| {
        trial.device.run(op, inputs, &Attrs::new()).map(|mut outputs| outputs.remove(0))
    };
    let grid = run("add", &[&upload_repeated(trial, &column, rows)?, &trial.upload(&row)?])?;
    let period = call("add", []).expected(&[column, row])[0].map(|estimate| estimate.value);

    let picks = [0, rows / 2 - 2, rows / 2 - 1, rows / 2, rows - 3, rows - 2, rows - 1];
    let numbers = list(I32, &picks.map(|row| row as f64)).generate(&mut trial.random);
    let expected =
        Array::from_fn(U8, &[picks.len(), WIDTH], |at| period.at(&[picks[at[0]] % PERIOD, at[1]]));
    verify_exact(
        "the rows at 0, 2^31 and 2^32",
        &expected,
        &run("gather", &[&grid, &trial.upload(&numbers)?])?,
    )?;

    let weighted = period.items.chunks(WIDTH).enumerate().map(|(at, row)| {
        row.iter().map(|value| value.int()).sum::<i64>() * (rows - at).div_ceil(PERIOD) as i64
    });
    let total = Array::new(U32, &[], vec![Value::Int(weighted.sum()).cast(U32)]);
    verify_exact("the sum", &total, &run("sum", &[&grid])?)
}
