//! `map`, against the scalar definition of the vocabulary.

use fastrand::Rng;
use registry_core::expr::{self, Binary, Node, Unary};
use registry_core::{DType, DeviceError, Faults, OperandSpec};

use crate::harness::{
    Array, assert_near, compute, coordinates, decode, encode, epsilon, map, open, random_shape, run,
};

fn awkward(dtype: DType) -> Vec<u64> {
    let sizes =
        [0.0, 1e-30, 0.5, 1.0, 1.5, 2.5, 31.0, 33.0, 255.0, 300.0, 7e4, 3e9, 1e19, f64::INFINITY];
    let values = sizes.into_iter().flat_map(|size| [size, -size]).chain([f64::NAN]);
    values.map(|value| encode(dtype, value)).collect()
}

fn check(dtype: DType, got: &[u64], want: impl Iterator<Item = u64>, ulps: f64, case: Node) {
    for (at, (&got, want)) in got.iter().zip(want).enumerate() {
        if dtype.is_float() && (ulps > 0.0 || decode(dtype, want).is_nan()) {
            let (got, want) = (decode(dtype, got), decode(dtype, want));
            let tolerance = ulps * epsilon(dtype) * want.abs().min(1e300);
            assert_near(got, want, tolerance, (case, dtype, at));
            assert!(want.is_nan() || got.is_sign_negative() == want.is_sign_negative(), "{case:?}");
        } else {
            assert_eq!(got, want, "{case:?} to {dtype} at {at}");
        }
    }
}

#[test]
fn every_unary_function_and_cast_matches_its_definition() {
    use Unary::*;
    let exact = [Neg, Abs, Not, CountOnes, LeadingZeros, Floor, Ceil, Trunc, Round, Sqrt];
    let inexact = [Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf, Erfc];
    let device = open(1, None);
    for &dtype in DType::STORED {
        let values = awkward(dtype).repeat(4);
        let shape = [values.len()];
        let inputs = [Array::packed(dtype, &shape, values.clone())];
        let apply = |node, to| compute(&device, map(&[Node::Input(0), node]), &inputs, to, &shape);
        for op in exact.into_iter().chain(inexact).filter(|op| op.accepts(dtype)) {
            let (node, ulps) = (Node::Unary(op, 0), if inexact.contains(&op) { 4.0 } else { 0.0 });
            check(
                dtype,
                &apply(node, dtype),
                values.iter().map(|&x| op.apply(dtype, x)),
                ulps,
                node,
            );
        }
        for &to in DType::STORED {
            let (node, want) =
                (Node::Cast(to, 0), values.iter().map(|&x| expr::cast(dtype, to, x)));
            check(to, &apply(node, to), want, 0.0, node);
        }
    }
}

#[test]
fn every_binary_function_matches_its_definition() {
    use Binary::*;
    let all =
        [Add, Sub, Mul, Div, Rem, Min, Max, Pow, Atan2, And, Or, Xor, Shl, Shr, Eq, Ne, Lt, Le];
    let device = open(1, None);
    for &dtype in DType::STORED {
        let values = awkward(dtype);
        let shape = [values.len(); 2];
        let side = |axis: usize| coordinates(&shape).map(move |place| place[axis]);
        let inputs =
            [0, 1].map(|axis| Array::packed(dtype, &shape, side(axis).map(|at| values[at])));
        for op in all.into_iter().filter(|op| op.accepts(dtype)) {
            let (node, to) =
                (Node::Binary(op, 0, 1), if op.is_comparison() { DType::Bool } else { dtype });
            let got =
                compute(&device, map(&[Node::Input(0), Node::Input(1), node]), &inputs, to, &shape);
            let want = side(0).zip(side(1)).map(|(a, b)| op.apply(dtype, values[a], values[b]));
            check(to, &got, want, if matches!(op, Pow | Atan2) { 2.0 } else { 0.0 }, node);
        }
    }
}

#[test]
fn every_dtype_is_copied_from_any_layout() {
    let (device, rng) = (open(3, None), &mut Rng::with_seed(1));
    for case in 0..180 {
        let (dtype, shape) = (DType::STORED[case % 9], random_shape(rng, case % 5, 6000));
        let inputs = [Array::random(rng, dtype, &shape, |rng| rng.u8(..).into())];
        let got = compute(&device, map(&[Node::Input(0)]), &inputs, dtype, &shape);
        assert!(coordinates(&shape).map(|at| inputs[0].at(&at)).eq(got), "{:?}", inputs[0].spec);
    }
}

#[test]
fn random_expressions_agree_with_direct_evaluation() {
    const I32: DType = DType::I32;
    let (device, rng) = (open(3, None), &mut Rng::with_seed(2));
    for case in 0..120 {
        let shape = random_shape(rng, 1 + case % 4, if case % 30 == 3 { 40_000 } else { 3000 });
        let value = |rng: &mut Rng| rng.i32(..).into();
        let mut inputs = [(); 2].map(|()| Array::random(rng, I32, &shape, value));
        let mut output = OperandSpec::contiguous(I32, &shape);
        if rng.bool() {
            inputs[0] = Array::packed(I32, &shape, (0..output.len()).map(|_| rng.u32(..).into()));
            output.in_place = Some(0);
        }
        let index = Node::Index(I32, rng.usize(..shape.len()));
        let mut nodes =
            vec![Node::Input(0), Node::Input(1), index, Node::Const(I32, 7), Node::Scalar(I32, 0)];
        for _ in 0..rng.usize(..16) {
            let (a, b) = (nodes.len() - rng.usize(1..3), rng.usize(..nodes.len()));
            let op = [Binary::Add, Binary::Sub, Binary::Mul, Binary::Xor][rng.usize(..4)];
            nodes.push(if rng.u8(..5) == 0 {
                Node::Bitcast(I32, b)
            } else {
                Node::Binary(op, a, b)
            });
        }
        let want = coordinates(&shape).map(|place| {
            let mut values = Vec::new();
            for node in &nodes {
                values.push(match *node {
                    Node::Input(input) => inputs[input].at(&place),
                    Node::Index(_, axis) => place[axis] as u64,
                    Node::Const(_, bits) => bits,
                    Node::Bitcast(_, a) => values[a],
                    Node::Binary(op, a, b) => op.apply(I32, values[a], values[b]),
                    _ => 11,
                });
            }
            values[values.len() - 1]
        });
        assert!(want.eq(run(&device, map(&nodes), &inputs, output, &[11]).bits), "case {case}");
    }
}

#[test]
fn a_failed_requirement_is_raised_once() {
    let nodes = [
        Node::Input(0),
        Node::Const(DType::F32, encode(DType::F32, 3.0)),
        Node::Binary(Binary::Lt, 0, 1),
        Node::Fma(0, 0, 1),
        Node::Select(2, 3, 0),
        Node::Require(Faults::NOT_CONVERGED, 2, 4),
    ];
    let device = open(1, None);
    for (x, want, fault) in [(5.0, 5.0, Some(Faults::NOT_CONVERGED)), (2.0, 7.0, None)] {
        let input = Array::packed(DType::F32, &[], [encode(DType::F32, x)]);
        let outcome =
            run(&device, map(&nodes), std::slice::from_ref(&input), input.spec.clone(), &[]);
        assert_eq!(outcome.bits, [encode(DType::F32, want)]);
        assert_eq!(outcome.fault, fault.map(DeviceError::Fault));
    }
}
