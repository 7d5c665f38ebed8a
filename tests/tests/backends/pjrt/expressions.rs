//! The expression vocabulary, against its definition in `registry-core`.

use registry_core::expr::{Binary, Expr, Node, Unary, cast};
use registry_core::loader::Buffer;
use registry_core::{DType, OpSpec, Primitive, Reducer};

use super::rig::{Rig, Seeded, dense, map, read};

const ARITHMETIC: [DType; 6] =
    [DType::F32, DType::F64, DType::I32, DType::U32, DType::I64, DType::Bool];

/// Awkward values of a type, as raw bits. None is subnormal, since those may be flushed.
fn awkward(dtype: DType) -> Vec<u64> {
    let floats = [
        0.0,
        1e-4,
        0.3,
        0.5,
        1.0,
        1.5,
        2.5,
        3.0,
        9.0,
        255.9,
        256.0,
        65520.0,
        2f64.powi(31),
        2f64.powi(32),
        2f64.powi(63),
        1e30,
        f64::INFINITY,
        f64::NAN,
    ];
    let ints = [
        0,
        1,
        2,
        7,
        31,
        32,
        33,
        64,
        255,
        256,
        (1 << 24) + 1,
        1 << 31,
        (1 << 31) - 1,
        i64::MAX,
        i64::MIN,
    ];
    if dtype.is_float() {
        floats.iter().flat_map(|&x| [x, -x]).map(|x| cast(DType::F64, dtype, x.to_bits())).collect()
    } else {
        ints.iter()
            .flat_map(|&x| [x, x.wrapping_neg()])
            .map(|x| cast(DType::I64, dtype, x as u64))
            .collect()
    }
}

fn upload(rig: &Rig, dtype: DType, bits: &[u64]) -> Buffer {
    let bytes = bits.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size()));
    rig.upload(dtype, &bytes.collect::<Vec<_>>())
}

fn unpack(dtype: DType, bytes: &[u8]) -> Vec<u64> {
    let join = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks(dtype.size()).map(join).collect()
}

fn evaluate(rig: &Rig, nodes: &[Node], from: DType, inputs: &[&[u64]], to: DType) -> Vec<u64> {
    let shape = [inputs[0].len()];
    let op = map(nodes, vec![dense(from, &shape); inputs.len()], dense(to, &shape));
    let buffers: Vec<_> = inputs.iter().map(|bits| upload(rig, from, bits)).collect();
    unpack(to, &rig.run(&op, &buffers.iter().collect::<Vec<_>>()))
}

fn number(dtype: DType, bits: u64) -> f64 {
    f64::from_bits(cast(dtype, DType::F64, bits))
}

/// How many representable values apart two results are.
fn distance(dtype: DType, got: u64, expected: u64) -> u64 {
    let (a, b) = (number(dtype, got), number(dtype, expected));
    let tiny = if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let flushed = a == 0.0 && b != 0.0 && b.abs() < tiny;
    if (a.is_nan() && b.is_nan()) || flushed { 0 } else { got.abs_diff(expected) }
}

#[test]
fn unary_functions_are_exact_or_within_a_few_units() {
    use Unary::*;
    let (rig, mut random, mut wrong) = (Rig::cpu(), Seeded(1), Vec::new());
    let exact =
        [Neg, Abs, Not, CountOnes, LeadingZeros, Floor, Ceil, Trunc, Round, Sqrt].map(|op| (op, 0));
    let rounded = [Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf, Erfc].map(|op| (op, 6));
    for dtype in ARITHMETIC {
        let mut values = awkward(dtype);
        for scale in [1e-20, 1e-3, 1.0, 4.0, 10.0, 27.0, 90.0, 710.0, 1e9] {
            let floats = random.floats(500).into_iter().map(|x| f64::from(x) * scale * 1.0000001);
            values.extend(floats.map(|x| cast(DType::F64, dtype, x.to_bits())));
        }
        for &(op, allowed) in exact.iter().chain(&rounded).filter(|(op, _)| op.accepts(dtype)) {
            let got =
                evaluate(&rig, &[Node::Input(0), Node::Unary(op, 0)], dtype, &[&values], dtype);
            let errors = values
                .iter()
                .zip(got)
                .map(|(&x, got)| (distance(dtype, got, op.apply(dtype, x)), x, got));
            let (error, x, got) = errors.max().unwrap();
            if error > allowed {
                let (x, got) = (number(dtype, x), number(dtype, got));
                wrong.push(format!("{dtype} {op:?}({x:e}) = {got:e}, off by {error}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn binary_functions_agree_on_every_pair_of_awkward_values() {
    use Binary::*;
    let (rig, mut wrong) = (Rig::cpu(), Vec::new());
    let all =
        [Add, Sub, Mul, Div, Rem, Min, Max, Pow, Atan2, And, Or, Xor, Shl, Shr, Eq, Ne, Lt, Le];
    for dtype in ARITHMETIC {
        let values = awkward(dtype);
        let (a, b): (Vec<_>, Vec<_>) =
            values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip();
        for op in all.into_iter().filter(|op| op.accepts(dtype)) {
            let to = if op.is_comparison() { DType::Bool } else { dtype };
            let nodes = [Node::Input(0), Node::Input(1), Node::Binary(op, 0, 1)];
            let got = evaluate(&rig, &nodes, dtype, &[&a, &b], to);
            let allowed = if matches!(op, Pow | Atan2) { 4 } else { 0 };
            let off = |&at: &usize| distance(to, got[at], op.apply(dtype, a[at], b[at])) > allowed;
            if let Some(at) = (0..got.len()).find(off) {
                let (a, b, got) = (number(dtype, a[at]), number(dtype, b[at]), number(to, got[at]));
                wrong.push(format!("{dtype} {op:?}({a:e}, {b:e}) = {got:e}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_cast_saturates_wraps_or_rounds() {
    let rig = Rig::cpu();
    for &from in DType::STORED {
        let values = awkward(from);
        for &to in DType::STORED {
            let got = evaluate(&rig, &[Node::Input(0), Node::Cast(to, 0)], from, &[&values], to);
            for (&x, got) in values.iter().zip(got) {
                assert_eq!(
                    distance(to, got, cast(from, to, x)),
                    0,
                    "{from} {} to {to}",
                    number(from, x)
                );
            }
        }
    }
}

#[test]
fn a_cast_to_a_half_type_and_back_rounds() {
    let rig = Rig::cpu();
    for (half, expected) in [(DType::F16, 1.0009766f32), (DType::BF16, 1.0)] {
        let nodes = [Node::Input(0), Node::Cast(half, 0), Node::Cast(DType::F32, 1)];
        let got = evaluate(&rig, &nodes, DType::F32, &[&[1.001f32.to_bits().into()]], DType::F32);
        assert_eq!(got, [u64::from(expected.to_bits())], "{half}");
    }
}

#[test]
fn constants_and_scalars_keep_their_bits_and_new_scalars_compile_nothing() {
    let rig = Rig::cpu();
    for &dtype in DType::STORED {
        let (values, before) = (awkward(dtype), rig.compiled());
        let nodes = [
            Node::Index(DType::U32, 0),
            Node::Cast(DType::Bool, 0),
            Node::Scalar(dtype, 1),
            Node::Const(dtype, values[5]),
            Node::Select(1, 2, 3),
        ];
        let (op, output) =
            (map(&nodes, vec![], dense(dtype, &[2])), rig.0.alloc(dtype, 2).unwrap());
        let kernel = rig.0.prepare(&op).unwrap().kernel;
        assert_eq!(rig.compiled(), before);
        for &scalar in &values[..8] {
            rig.launch(&kernel, &op, &[], &[&output], &[0, scalar]).unwrap();
            assert_eq!(unpack(dtype, &read(&output)), [values[5], scalar], "{dtype}");
        }
        assert_eq!(rig.compiled(), before + 1);
    }
}

fn reduction(reducer: Reducer, dtype: DType, shape: &[usize]) -> OpSpec {
    let primitive =
        Primitive::Reduce { expr: Expr { nodes: vec![Node::Input(0)] }, reducer, axes: 1 };
    OpSpec::of_primitive(
        primitive,
        vec![dense(dtype, shape)],
        dense(dtype, &shape[..shape.len() - 1]),
    )
}

#[test]
fn a_long_sum_stays_accurate() {
    let (rig, len) = (Rig::cpu(), (1 << 25) + 1);
    let input = rig.upload(DType::F32, &vec![0.1f32; len]);
    let got = rig.run::<f32>(&reduction(Reducer::Sum, DType::F32, &[len]), &[&input])[0];
    let expected = f64::from(0.1f32) * len as f64;
    assert!((f64::from(got) / expected - 1.0).abs() < 4e-6, "{got}, not {expected}");
}

#[test]
fn every_reducer_keeps_nan_and_has_the_right_identity() {
    let rig = Rig::cpu();
    let mut rows = vec![-1.0f32; 2 * 1001];
    rows[1001 + 500] = f32::NAN;
    let (floats, ints) = (rig.upload(DType::F32, &rows), rig.upload(DType::I32, &[-2, -3, -4]));
    for (reducer, float, int) in [
        (Reducer::Sum, -1001.0, -9),
        (Reducer::Product, -1.0, -24),
        (Reducer::Max, -1.0, -2),
        (Reducer::Min, -1.0, -4),
    ] {
        let got = rig.run::<f32>(&reduction(reducer, DType::F32, &[2, 1001]), &[&floats]);
        assert!(got[0] == float && got[1].is_nan(), "{reducer:?}: {got:?}");
        assert_eq!(rig.run::<i32>(&reduction(reducer, DType::I32, &[3]), &[&ints]), [int]);
    }
}
