//! The number of threads changes no bit of any result.

use fastrand::Rng;
use registry_core::DType::{F16, F32, F64, I32};
use registry_core::expr::{Binary, Expr, Node, Unary};
use registry_core::{Attr, OpSpec, OperandSpec, Place, Primitive, Reducer, UpdateMode};

use crate::harness::{Array, Cpu, map, named, open, primitive, run};

#[track_caller]
fn assert_same_bits(devices: &[Cpu], op: &OpSpec, inputs: &[Array], output: &OperandSpec) {
    let bits = |device| run(device, op.clone(), inputs, output.clone(), &[]).bits;
    let (first, specs) = (bits(&devices[0]), inputs.iter().map(|it| &it.spec).collect::<Vec<_>>());
    assert!(devices[1..].iter().all(|device| bits(device) == first), "{} of {specs:?}", op.name);
}

fn signed(rng: &mut Rng) -> f64 {
    2.0 * rng.f64() - 1.0
}

#[test]
fn products() {
    let (devices, rng) = ([1, 3, 8].map(|threads| open(threads, None)), &mut Rng::with_seed(20));
    for [m, k, n] in [
        [1, 700, 1001],
        [1001, 700, 1],
        [321, 5000, 1],
        [1, 40_000, 9],
        [129, 700, 65],
        [65, 1100, 129],
        [17, 9000, 33],
        [3, 2500, 600],
        [600, 2500, 3],
        [1500, 2, 1501],
        [18, 17_000, 19],
    ] {
        // Each operand is stored by rows, by columns, and at random.
        for layouts in 0..6 {
            let dtype = [F32, F32, F32, F32, F64, F16][layouts];
            let inputs = [(0, [m, k]), (1, [k, n])].map(|(operand, shape)| {
                let mut array = Array::random(rng, dtype, &shape, signed);
                if layouts < 4 {
                    array.spec = OperandSpec::contiguous(dtype, &shape);
                    array
                        .bits
                        .resize_with(array.spec.len(), || (signed(rng) as f32).to_bits().into());
                    if layouts >> operand & 1 == 1 {
                        array.spec.strides = vec![1, shape[0] as isize];
                    }
                }
                array
            });
            let output = OperandSpec::contiguous(dtype, &[m, n]);
            assert_same_bits(&devices, &named("matmul"), &inputs, &output);
        }
    }
}

#[test]
fn windows_and_attention() {
    let (devices, rng) = ([1, 3, 16].map(|threads| open(threads, None)), &mut Rng::with_seed(22));
    let pair = |size| Attr::Ints(vec![size; 2]);
    for [channels, groups, padding] in [[70, 1, 1], [64, 2, 0], [96, 96, 1], [96, 96, 0]] {
        let conv = named("conv2d").with("stride", pair(1)).with("dilation", pair(1));
        let conv =
            conv.with("padding", pair(padding as i64)).with("groups", Attr::Int(groups as i64));
        let mut x = Array::dense(rng, F32, &[2, 23, 19, channels], signed);
        x.spec.shape[1..].rotate_right(1);
        x.spec.strides[1..].rotate_right(1);
        let inputs = [x, Array::random(rng, F32, &[96, channels / groups, 3, 3], signed)];
        let output = OperandSpec::contiguous(F32, &[2, 96, 21 + 2 * padding, 17 + 2 * padding]);
        assert_same_bits(&devices, &conv, &inputs, &output);
    }
    for queries in [1, 150] {
        let inputs = [queries, 700, 700].map(|rows| Array::dense(rng, F32, &[6, rows, 24], signed));
        let attend =
            named("attention").with("scale", Attr::Float(0.3)).with("causal", Attr::Bool(true));
        assert_same_bits(&devices, &attend, &inputs, &inputs[0].spec);
    }
}

#[test]
fn every_other_op() {
    let (devices, rng) = ([1, 8].map(|threads| open(threads, None)), &mut Rng::with_seed(21));
    let nodes = [Node::Input(0), Node::Unary(Unary::Sin, 0), Node::Binary(Binary::Mul, 0, 1)];
    let expr = Expr { nodes: nodes.to_vec() };
    for shape @ [rows, columns] in [[3, 150_001], [701, 703], [150_001, 3]] {
        let x = Array::random(rng, F32, &shape, signed);
        let row = Array::random(rng, F32, &[columns], signed);
        let check = |op: OpSpec, inputs: &[Array], dtype, shape: &[usize]| {
            assert_same_bits(&devices, &op, inputs, &OperandSpec::contiguous(dtype, shape));
        };
        let just_x = std::slice::from_ref(&x);
        check(map(&nodes), just_x, F32, &shape);
        for axes in [1, 2] {
            let sum = Primitive::Reduce { expr: expr.clone(), reducer: Reducer::Sum, axes };
            check(primitive(sum), just_x, F32, &shape[..2 - axes]);
        }
        check(named("softmax").with("axis", Attr::Int(1)), just_x, F32, &shape);
        check(named("argmax").with("axis", Attr::Int(1)), just_x, I32, &[rows]);
        let norm = named("layer_norm").with("eps", Attr::Float(1e-5));
        check(norm, &[x.clone(), row.clone(), row], F32, &shape);

        let target = Array::packed(F32, &[2, columns], vec![0; 2 * columns]);
        let indices = Array::packed(I32, &[rows], (0..rows).map(|_| rng.u64(..2)));
        let add = Primitive::Update { mode: UpdateMode::Add, place: Place::Indices { axis: 0 } };
        let mut output = target.spec.clone();
        output.in_place = Some(0);
        assert_same_bits(&devices, &primitive(add), &[target, x, indices], &output);
    }
}
