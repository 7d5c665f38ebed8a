//! The error of each transcendental against `f64`, in units in the last place.

use registry_core::DType::F32;
use registry_core::expr::{Binary, Node, Unary};

use super::gpu::{ROOMY, decode, encode};
use super::random::Random;

const SPECIAL: [f32; 14] = [
    0.0,
    0.5,
    1.0,
    2.0,
    3.0,
    2.5,
    1e-30,
    16_777_215.0,
    3e9,
    1e30,
    f32::MIN_POSITIVE,
    f32::MAX,
    f32::INFINITY,
    f32::NAN,
];

fn specials() -> impl Iterator<Item = u64> + Clone {
    SPECIAL.into_iter().flat_map(|x| [x, -x]).map(|x| x.to_bits().into())
}

/// Infinite unless NaN, infinity and the sign agree. A subnormal result may be flushed.
fn ulps(got: u64, exact: f64) -> f64 {
    let (got, rounded) = (f32::from_bits(got as u32), exact as f32);
    if got.is_nan() || rounded.is_nan() {
        return if got.is_nan() == rounded.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if got.is_sign_negative() != rounded.is_sign_negative() {
        return f64::INFINITY;
    }
    if got == rounded && !rounded.is_normal() || got == 0.0 && rounded.is_subnormal() {
        return 0.0;
    }
    let unit = rounded.abs().next_down().min(f32::MAX.next_down());
    (f64::from(got) - exact).abs() / f64::from(unit.next_up() - unit)
}

fn assert_within(limit: f64, node: Node, inputs: &[Vec<u64>], exact: impl Fn(f64, f64) -> f64) {
    let results = ROOMY.apply(node, F32, inputs);
    let arguments =
        |i: usize| (decode(F32, inputs[0][i]), decode(F32, inputs[inputs.len() - 1][i]));
    let errors = results.iter().enumerate().map(|(i, &got)| {
        let (a, b) = arguments(i);
        // A subnormal argument may be flushed too.
        let flushed = [a, b].iter().any(|&x| (x as f32).is_subnormal());
        (if flushed { 0.0 } else { ulps(got, exact(a, b)) }, i)
    });
    let (error, worst) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    let (a, b) = arguments(worst);
    let report = format!(
        "{node:?}: {error:.2} ulp at {a:e}, {b:e}, giving {:e}",
        decode(F32, results[worst])
    );
    println!("{report}");
    assert!(error <= limit, "{report}");
}

/// Sweeps every binade, the range where the function bends, and `extra`.
fn sweep(op: Unary, limit: f64, reach: f64, extra: &[f64], exact: fn(f64) -> f64) {
    let mut random = Random(1);
    let mut inputs: Vec<u64> = (0..1 << 32).step_by(16_411).chain(specials()).collect();
    inputs.extend((0..1 << 18).map(|_| encode(F32, random.between(-reach, reach))));
    inputs.extend(extra.iter().map(|&x| encode(F32, x)));
    assert_within(limit, Node::Unary(op, 0), &[inputs], |x, _| exact(x));
}

#[test]
fn exp() {
    sweep(Unary::Exp, 2.0, 110.0, &[88.722_83, 88.722_84, -87.3], f64::exp);
}

#[test]
fn expm1() {
    sweep(Unary::Expm1, 3.0, 20.0, &[88.722_83, 88.722_84], f64::exp_m1);
}

#[test]
fn log() {
    sweep(Unary::Log, 2.0, 4.0, &[1.000_000_1, 0.999_999_94], f64::ln);
}

#[test]
fn log1p() {
    sweep(Unary::Log1p, 3.0, 2.0, &[-0.999_999_94], f64::ln_1p);
}

#[test]
fn sin_and_cos() {
    let mut zeros: Vec<f64> =
        (1..20_000).map(|n| f64::from(n) * std::f64::consts::FRAC_PI_2).collect();
    // The float that is nearest to a multiple of a quarter turn.
    zeros.push(16_367_173.0 * 2f64.powi(72));
    sweep(Unary::Sin, 3.0, 7000.0, &zeros, f64::sin);
    sweep(Unary::Cos, 3.0, 7000.0, &zeros, f64::cos);
}

#[test]
fn tanh() {
    sweep(Unary::Tanh, 3.0, 10.0, &[], f64::tanh);
}

#[test]
fn erf() {
    sweep(Unary::Erf, 3.0, 4.5, &[], libm::erf);
}

#[test]
fn erfc() {
    sweep(Unary::Erfc, 8.0, 10.5, &[], libm::erfc);
}

/// Every pair of special values, random bits, and pairs from `draw`.
fn pairs(mut draw: impl FnMut(&mut Random) -> (f64, f64)) -> [Vec<u64>; 2] {
    let mut random = Random(2);
    let mut pairs: Vec<_> = specials().flat_map(|a| specials().map(move |b| (a, b))).collect();
    for _ in 0..1 << 18 {
        let (a, b) = draw(&mut random);
        pairs
            .extend([(encode(F32, a), encode(F32, b)), (random.bits() >> 32, random.bits() >> 32)]);
    }
    <(Vec<_>, Vec<_>)>::from_iter(pairs).into()
}

#[test]
fn pow() {
    let inputs = pairs(|random| {
        let reach = random.pick(&[1e-4, 1.0, 1.0, 120.0]);
        let power = random.between(-reach, reach);
        let exponent = random.between(-130.0, 130.0) / power;
        if random.one_in(4) { (-power.exp2(), exponent.round()) } else { (power.exp2(), exponent) }
    });
    assert_within(3.0, Node::Binary(Binary::Pow, 0, 1), &inputs, libm::pow);
}

#[test]
fn atan2() {
    let inputs = pairs(|random| (random.between(-2.0, 2.0), random.between(-2.0, 2.0)));
    assert_within(3.0, Node::Binary(Binary::Atan2, 0, 1), &inputs, f64::atan2);
}
