//! The functions that have one right answer, on the values where drivers differ.

use registry_core::DType::{self, BF16, Bool, F16, F32, F64, I32, I64, U8, U32};
use registry_core::expr::{Binary, Node, Unary};

use super::gpu::{ROOMY, decode, encode};

fn wrap(dtype: DType, value: i128) -> u64 {
    value as u64 & u64::MAX >> (64 - 8 * dtype.size())
}

fn integer(dtype: DType, bits: u64) -> i128 {
    match dtype {
        I32 => (bits as i32).into(),
        _ => (bits as i64).into(),
    }
}

fn edges(dtype: DType) -> Vec<u64> {
    let powers =
        [8, 24, 31, 32, 53, 63].into_iter().flat_map(|n| [-1, 0, 1, 3].map(|d| (1i128 << n) + d));
    let whole = powers.chain([0, 1, 2, 7, 33, 65]).flat_map(|n| [n, -n]);
    let fractions =
        [0.0, 0.3, 0.5, 1.5, 2.5, 255.9, 65_519.0, 65_520.0, 1e30, f64::INFINITY, f64::NAN];
    match dtype {
        Bool => vec![0, 1],
        _ if dtype.is_int() => whole.map(|n| wrap(dtype, n)).collect(),
        _ => (whole.map(|n| n as f64).chain(fractions.into_iter().flat_map(|x| [x, -x])))
            .map(|x| encode(dtype, x))
            .collect(),
    }
}

/// Describes the first wrong answer. Any NaN stands for any other.
fn mistake(
    node: Node,
    (from, to): (DType, DType),
    inputs: &[Vec<u64>],
    expected: impl Fn(u64, u64) -> u64,
) -> Option<String> {
    let results = ROOMY.apply(node, from, inputs);
    let either_zero = matches!(node, Node::Binary(Binary::Min | Binary::Max, ..));
    results.iter().enumerate().find_map(|(i, &got)| {
        let (a, b) = (inputs[0][i], inputs[inputs.len() - 1][i]);
        let wanted = expected(a, b);
        let both = |test: fn(f64) -> bool| test(decode(to, got)) && test(decode(to, wanted));
        let right = got == wanted || both(f64::is_nan) || either_zero && both(|x| x == 0.0);
        (!right).then(|| format!("{node:?} of {from} {a:#x}, {b:#x}: {got:#x}, not {wanted:#x}"))
    })
}

#[test]
fn casts_round_saturate_and_wrap() {
    let mut mistakes = Vec::new();
    for (&from, &to) in DType::STORED.iter().flat_map(|a| DType::STORED.iter().map(move |b| (a, b)))
    {
        let expected = |a, _| match to {
            _ if from.is_float() => encode(to, decode(from, a)),
            I32 | I64 | U32 | U8 => wrap(to, integer(from, a)),
            F32 | F16 | BF16 => encode(to, (integer(from, a) as f32).into()),
            _ => encode(to, integer(from, a) as f64),
        };
        mistakes.extend(mistake(Node::Cast(to, 0), (from, to), &[edges(from)], expected));
    }
    assert_eq!(mistakes, [""; 0]);
}

#[test]
fn every_half_converts_both_ways_with_ties_to_even() {
    for half in [F16, BF16] {
        let all: Vec<u64> = (0..1 << 16).collect();
        let single = |bits| match half {
            BF16 => bits << 16,
            _ => encode(F32, decode(half, bits)),
        };
        let ties = all.iter().flat_map(|&bits| {
            let tie = encode(F32, (decode(half, bits) + decode(half, bits + 1)) / 2.0);
            [single(bits), tie.saturating_sub(1), tie, tie + 1]
        });
        let ties = [ties.map(|bits| bits & 0xffff_ffff).collect()];
        let narrow = |a, _| encode(half, decode(F32, a));
        assert_eq!(mistake(Node::Cast(half, 0), (F32, half), &ties, narrow), None);
        assert_eq!(mistake(Node::Cast(F32, 0), (half, F32), &[all], |a, _| single(a)), None);
    }
}

fn unary(op: Unary, dtype: DType, bits: u64) -> u64 {
    let (x, n) = (decode(dtype, bits), integer(dtype, bits));
    match op {
        Unary::Not if dtype == Bool => bits ^ 1,
        Unary::Not => wrap(dtype, !n),
        Unary::Neg if dtype.is_int() => wrap(dtype, -n),
        Unary::Abs if dtype.is_int() => wrap(dtype, n.abs()),
        Unary::CountOnes => bits.count_ones().into(),
        Unary::LeadingZeros => u64::from(bits.leading_zeros()) + 8 * dtype.size() as u64 - 64,
        Unary::Neg => encode(dtype, -x),
        Unary::Abs => encode(dtype, x.abs()),
        Unary::Floor => encode(dtype, x.floor()),
        Unary::Ceil => encode(dtype, x.ceil()),
        Unary::Trunc => encode(dtype, x.trunc()),
        Unary::Round => encode(dtype, x.round_ties_even()),
        _ => encode(dtype, x.sqrt()),
    }
}

fn float_binary(op: Binary, a: f64, b: f64) -> f64 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Min | Binary::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::Eq => (a == b).into(),
        Binary::Ne => (a != b).into(),
        Binary::Lt => (a < b).into(),
        _ => (a <= b).into(),
    }
}

fn integer_binary(op: Binary, a: i128, b: i128, width: i128) -> i128 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a.checked_div(b).unwrap_or(0),
        Binary::Rem => a.checked_rem(b).unwrap_or(0),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => a << b.rem_euclid(width),
        Binary::Shr => a >> b.rem_euclid(width),
        Binary::Eq => (a == b).into(),
        Binary::Ne => (a != b).into(),
        Binary::Lt => (a < b).into(),
        _ => (a <= b).into(),
    }
}

#[test]
fn functions_of_one_value() {
    use Unary::*;
    let mut mistakes = Vec::new();
    for op in [Neg, Abs, Not, CountOnes, LeadingZeros, Floor, Ceil, Trunc, Round, Sqrt] {
        for dtype in [F32, F64, I32, U32, I64, Bool].into_iter().filter(|&dtype| op.accepts(dtype))
        {
            let expected = |a, _| unary(op, dtype, a);
            mistakes.extend(mistake(Node::Unary(op, 0), (dtype, dtype), &[edges(dtype)], expected));
        }
    }
    assert_eq!(mistakes, [""; 0]);
}

#[test]
fn functions_of_two_values() {
    use Binary::*;
    let mut mistakes = Vec::new();
    for op in [Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr, Eq, Ne, Lt, Le] {
        for dtype in [F32, F64, I32, U32, I64, Bool].into_iter().filter(|&dtype| op.accepts(dtype))
        {
            let values = edges(dtype);
            let pairs = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
            let inputs: [Vec<u64>; 2] = <(Vec<_>, Vec<_>)>::from_iter(pairs).into();
            let to = if op.is_comparison() { Bool } else { dtype };
            let width = 8 * dtype.size() as i128;
            let expected = |a, b| match dtype.is_float() {
                true => encode(to, float_binary(op, decode(dtype, a), decode(dtype, b))),
                false => wrap(to, integer_binary(op, integer(dtype, a), integer(dtype, b), width)),
            };
            mistakes.extend(mistake(Node::Binary(op, 0, 1), (dtype, to), &inputs, expected));
        }
    }
    assert_eq!(mistakes, [""; 0]);
}
