//! The error of the vectorised `f32` functions, in units in the last place.

use registry_core::DType;
use registry_core::expr::{Node, Unary};

use crate::harness::{Array, compute, map, open};

fn arguments() -> Vec<f32> {
    let whole_range = (0..=u32::MAX).step_by(40_009).map(f32::from_bits);
    let dense = (-50_000..50_000).map(|at| at as f32 * 2.1e-4);
    let near_overflow = (-10_500..9000).map(|at| at as f32 * 0.01);
    let near_zeros = (1..64_000).map(|at| (f64::from(at) * std::f64::consts::FRAC_PI_2) as f32);
    whole_range.chain(dense).chain(near_overflow).chain(near_zeros).collect()
}

fn ulps(got: f32, want: f64) -> f64 {
    if got == want as f32 || (got.is_nan() && want.is_nan()) {
        return 0.0;
    }
    let size = want.abs() as f32;
    let error = (f64::from(got) - want).abs() / f64::from(size.next_up() - size);
    if error.is_nan() { f64::INFINITY } else { error }
}

#[test]
fn each_function_is_within_its_stated_bound() {
    let (device, arguments) = (open(2, None), arguments());
    let shape = [arguments.len()];
    let inputs = [Array::packed(DType::F32, &shape, arguments.iter().map(|x| x.to_bits().into()))];
    let mut beyond = Vec::new();
    let mut sweep = |op, reference: fn(f64) -> f64, bound: f64| {
        let nodes = [Node::Input(0), Node::Unary(op, 0)];
        let got = compute(&device, map(&nodes), &inputs, DType::F32, &shape);
        let error =
            |(&x, bits): (&f32, u64)| (ulps(f32::from_bits(bits as u32), reference(x.into())), x);
        let (worst, at) =
            arguments.iter().zip(got).map(error).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        println!("{op:?}: {worst:.2} ulp at {at:e}");
        beyond.extend((worst > bound).then_some(op));
    };
    sweep(Unary::Exp, f64::exp, 2.0);
    sweep(Unary::Expm1, f64::exp_m1, 2.0);
    sweep(Unary::Log, f64::ln, 2.0);
    sweep(Unary::Log1p, f64::ln_1p, 2.0);
    sweep(Unary::Sin, f64::sin, 2.0);
    sweep(Unary::Cos, f64::cos, 2.0);
    sweep(Unary::Erf, libm::erf, 2.0);
    sweep(Unary::Tanh, f64::tanh, 3.0);
    sweep(Unary::Erfc, libm::erfc, 5.0);
    assert_eq!(beyond, []);
}
