//! Products of floats and of bytes, with every instruction set that this processor has.
//!
//! The operands are small integers, so that every sum is exact in whatever order it is made.

use fastrand::Rng;
use registry_core::DType::{self, BF16, F16, F32, F64, I32, U8};
use registry_core::{Attr, OpSpec};

use crate::harness::{
    Array, Cpu, assert_near, compute, coordinates, decode, each_instruction_set, encode, named,
    packed, random_shape, small,
};

/// `[batch, m, k, n]`, on both sides of each size at which the method changes.
fn sizes(rng: &mut Rng, random: usize) -> Vec<[usize; 4]> {
    let mut sizes = vec![[1, 250, 20, 65], [1, 1, 600, 700], [1, 700, 600, 1], [1, 1, 40_000, 2]];
    sizes.extend([[1, 2, 17_000, 3], [1, 3, 4200, 272], [2, 13, 1100, 48], [1, 2, 3, 2100]]);
    sizes.extend((1..=13).map(|rows| [1, rows, 37, 9 * rows + 7]));
    let random_size = |_| <[usize; 4]>::try_from(random_shape(rng, 4, 20_000)).unwrap();
    sizes.extend((0..random).map(random_size));
    sizes
}

/// The product of `[batch, m, k]` and `[batch, k, n]`, both in row-major order.
fn product(a: &[f64], b: &[f64], [batch, m, k, n]: [usize; 4]) -> Vec<f64> {
    let element = |place: Vec<usize>| {
        let row = &a[(place[0] * m + place[1]) * k..][..k];
        row.iter().zip(b[place[0] * k * n + place[2]..].iter().step_by(n)).map(|(a, b)| a * b).sum()
    };
    coordinates(&[batch, m, n]).map(element).collect()
}

/// Adds an input that the attribute `name` points to, and gives its values.
fn attach(op: &mut OpSpec, inputs: &mut Vec<Array>, name: &str, array: Array) -> Vec<f64> {
    op.attrs.insert(name.into(), Attr::Input(inputs.len()));
    inputs.push(array);
    inputs[inputs.len() - 1].values()
}

/// Gives `op` some stages of an epilogue that round nothing, and applies them to `sums`.
pub fn with_epilogue(
    rng: &mut Rng,
    op: &mut OpSpec,
    inputs: &mut Vec<Array>,
    (dtype, shape): (DType, &[usize]),
    sums: &mut [f64],
) {
    let mut operand = |rng: &mut Rng, name, odds, absent| {
        let array = match rng.bool() {
            true => Array::random(rng, dtype, &shape[shape.len() - 1..], small).broadcast(shape),
            false => Array::random(rng, dtype, shape, small),
        };
        if rng.u8(..odds) == 0 { attach(op, inputs, name, array) } else { vec![absent; sums.len()] }
    };
    let [bias, factor, residual] = [("bias", 2, 0.0), ("factor", 4, 1.0), ("residual", 2, 0.0)]
        .map(|(name, odds, absent)| operand(rng, name, odds, absent));
    let (is_first, (activation, least, most)) = (
        rng.bool(),
        [("", f64::MIN, f64::MAX), ("relu", 0.0, f64::MAX), ("clip", -9.0, 30.0)][rng.usize(..3)],
    );
    op.attrs.extend(is_first.then(|| ("residual_first".into(), Attr::Bool(true))));
    op.attrs.extend(
        (!activation.is_empty()).then(|| ("activation".into(), Attr::Text(activation.into()))),
    );
    if activation == "clip" {
        op.attrs.extend([("min".into(), Attr::Float(least)), ("max".into(), Attr::Float(most))]);
    }
    for (at, sum) in sums.iter_mut().enumerate() {
        let (early, late) = if is_first { (residual[at], 0.0) } else { (0.0, residual[at]) };
        *sum = (*sum + bias[at] + early).clamp(least, most) * factor[at] + late;
    }
}

/// Checks that `op` gives the rounding of `expected` with each instruction set. `prepare` may first
/// replace the inputs for a device.
#[track_caller]
pub fn assert_exact(
    devices: &[(&str, Cpu)],
    op: &OpSpec,
    prepare: impl Fn(&Cpu) -> Vec<Array>,
    (dtype, shape): (DType, &[usize]),
    expected: &[f64],
) {
    for (name, device) in devices {
        let inputs = prepare(device);
        let specs: Vec<_> = inputs.iter().map(|it| &it.spec).collect();
        for (at, got) in compute(device, op.clone(), &inputs, dtype, shape).into_iter().enumerate()
        {
            let want = decode(dtype, encode(dtype, expected[at]));
            assert_near(decode(dtype, got), want, 0.0, (name, at, &op.attrs, &specs));
        }
    }
}

#[test]
fn floats_in_any_layout_and_any_mix_of_types() {
    let (devices, rng) = (each_instruction_set(3), &mut Rng::with_seed(8));
    let types = [[F32; 2], [F64; 2], [F32, BF16], [F16; 2], [F32, F16], [BF16; 2], [F16, F32]];
    for (case, size @ [batch, m, k, n]) in sizes(rng, 150).into_iter().enumerate() {
        let [left, right] = types[case % types.len()];
        let dtype = if left == right { left } else { F32 };
        let mut inputs = vec![
            Array::random(rng, left, &[batch, m, k], small),
            Array::random(rng, right, &[batch, k, n], small),
        ];
        let (mut op, mut expected) =
            (named("matmul"), product(&inputs[0].values(), &inputs[1].values(), size));
        let output = (dtype, &[batch, m, n][..]);
        if rng.bool() {
            with_epilogue(rng, &mut op, &mut inputs, output, &mut expected);
        }
        assert_exact(&devices, &op, |_| inputs.clone(), output, &expected);
    }
}

#[test]
fn floats_by_rows_by_columns_and_packed() {
    let (devices, rng) = (each_instruction_set(3), &mut Rng::with_seed(12));
    for (case, [_, m, k, n]) in sizes(rng, 10).into_iter().enumerate() {
        let dtype = [F32, BF16, F16][case % 3];
        for layout in ["rows", "columns", "packed"] {
            let (a, mut b) =
                (Array::dense(rng, F32, &[m, k], small), Array::dense(rng, dtype, &[k, n], small));
            if layout == "columns" {
                b.spec.strides = vec![1, k as isize];
            }
            let (mut op, mut expected) =
                (named("matmul"), product(&a.values(), &b.values(), [1, m, k, n]));
            let (mut inputs, output) = (vec![a, b], (F32, &[m, n][..]));
            with_epilogue(rng, &mut op, &mut inputs, output, &mut expected);
            op.attrs.extend((layout == "packed").then(|| ("packed".into(), Attr::Bool(true))));
            let prepare = |device: &Cpu| packed(device, &op, &inputs);
            assert_exact(&devices, &op, prepare, output, &expected);
        }
    }
}

#[test]
fn activations_agree_with_their_definitions() {
    let (devices, rng) = (each_instruction_set(1), &mut Rng::with_seed(13));
    let size = |rng: &mut Rng| [1e-20, 1.0, 6.0, 6.0, 15.0, 100.0, 1e30][rng.usize(..7)];
    let x = Array::dense(rng, F32, &[7, 999], |rng| size(rng) * (2.0 * rng.f64() - 1.0));
    let identity =
        Array::packed(F32, &[7, 7], (0..49).map(|at| encode(F32, f64::from(at % 8 == 0))));
    let zeros = Array::packed(F32, &[1], [0]).broadcast(&[7, 999]);
    let inner = |x: f64| (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
    let logistic = |x: f64| 1.0 / (1.0 + (-x).exp());
    let definitions: [(&str, &dyn Fn(f64) -> f64); 5] = [
        ("gelu", &|x| x / 2.0 * libm::erfc(-x / 2f64.sqrt())),
        ("gelu_tanh", &|x| x * logistic(2.0 * inner(x))),
        ("silu", &|x| x * logistic(x)),
        ("sigmoid", &logistic),
        ("tanh", &f64::tanh),
    ];
    for ((name, definition), (set, device)) in
        definitions.iter().flat_map(|it| devices.iter().map(move |to| (it, to)))
    {
        // With a residual after it, the activation is part of a map.
        let alone = named("matmul").with("activation", Attr::Text((*name).into()));
        for op in [alone.clone(), alone.with("residual", Attr::Input(2))] {
            let inputs = [identity.clone(), x.clone(), zeros.clone()];
            for (x, got) in
                x.values().into_iter().zip(compute(device, op.clone(), &inputs, F32, &[7, 999]))
            {
                // In the negative tail, the rounding of the exponent is what limits the accuracy.
                let exponent =
                    if name.starts_with("gelu") { inner(x.clamp(-14.0, 0.0)).abs() } else { 0.0 };
                let tolerance = 5e-7 * (1.0 + exponent) * definition(x).abs() + 1e-35;
                assert_near(
                    decode(F32, got),
                    definition(x),
                    tolerance,
                    (name, set, x, op.attrs.len()),
                );
            }
        }
    }
}

#[test]
fn bytes_of_either_sign_with_zero_points() {
    let (devices, rng) = (each_instruction_set(3), &mut Rng::with_seed(14));
    // The ends of both ranges are common, since that is where an instruction might saturate.
    let byte = |rng: &mut Rng| [0, 127, 128, 255, rng.u8(..), rng.u8(..)][rng.usize(..6)].into();
    for (case, [batch, m, k, n]) in sizes(rng, 60).into_iter().enumerate() {
        let is_packed = case % 2 == 0;
        let size @ [batch, _, k, _] =
            if is_packed { [1, m, k.next_multiple_of(4), n] } else { [batch, m, k, n] };
        let mut op = named("integer_matmul");
        let mut inputs: Vec<_> =
            [[batch, m, k], [batch, k, n]].map(|it| Array::random(rng, U8, &it, byte)).into();
        let [a, b] = [("a", [batch, m, 1]), ("b", [batch, 1, n])].map(|(side, shape)| {
            let (is_signed, operand) = (rng.bool(), inputs[usize::from(side == "b")].clone());
            op.attrs.extend(is_signed.then(|| (format!("{side}_signed"), Attr::Bool(true))));
            let mut zeros = vec![0.0; operand.spec.len()];
            if rng.bool() {
                let given = Array::random(rng, U8, &shape, byte);
                zeros = given.clone().broadcast(&operand.spec.shape).values();
                attach(&mut op, &mut inputs, &format!("{side}_zero"), given);
            }
            let number = |byte: f64| if is_signed && byte >= 128.0 { byte - 256.0 } else { byte };
            operand
                .values()
                .into_iter()
                .zip(zeros)
                .map(|(x, zero)| number(x) - number(zero))
                .collect::<Vec<_>>()
        });
        let (mut expected, shape) = (product(&a, &b, size), [batch, m, n]);
        let dtype = if k <= 16 || (k < 70 && case % 3 == 0) { F32 } else { I32 };
        if dtype == F32 {
            let scale =
                Array::random(rng, F32, &[batch, 1, n], |rng| [1.0, -1.0, 0.0][rng.usize(..3)]);
            let scales = attach(&mut op, &mut inputs, "scale", scale.broadcast(&shape));
            expected.iter_mut().zip(scales).for_each(|(sum, scale)| *sum *= scale);
            with_epilogue(rng, &mut op, &mut inputs, (F32, &shape), &mut expected);
        }
        op.attrs.extend(is_packed.then(|| ("packed".into(), Attr::Bool(true))));
        assert_exact(
            &devices,
            &op,
            |device| packed(device, &op, &inputs),
            (dtype, &shape),
            &expected,
        );
    }
}
