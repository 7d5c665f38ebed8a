use fastrand::Rng;
use registry_core::expr::{Binary, Expr, Node};
use registry_core::{DType, OpSpec, Primitive, Reducer};

use crate::harness::{
    Array, assert_near, compute, coordinates, decode, encode, open, primitive, random_shape,
};

fn reduce(nodes: &[Node], reducer: Reducer, axes: usize) -> OpSpec {
    primitive(Primitive::Reduce { expr: Expr { nodes: nodes.to_vec() }, reducer, axes })
}

#[test]
fn every_reducer_and_dtype_is_exact_on_small_integers_in_any_layout() {
    use DType::{F16, F32, F64, I32, I64, U32};
    let (device, rng) = (open(3, None), &mut Rng::with_seed(3));
    for case in 0..240 {
        let dtype = [F32, F64, I32, U32, I64][case % 5];
        let reducer = [Reducer::Sum, Reducer::Max, Reducer::Min, Reducer::Product][case % 4];
        let (rank, to) = (rng.usize(1..5), [dtype, F64, F16][case % 3]);
        let (shape, kept) = (random_shape(rng, rank, 6000), rng.usize(..rank));
        let value = |rng: &mut Rng| match reducer {
            Reducer::Product => [1.0, -1.0][rng.usize(..2)],
            _ if dtype.is_float() && rng.u16(..8000) == 0 => f64::NAN,
            _ => rng.i8(-30..30).into(),
        };
        let inputs = [(); 2].map(|()| Array::random(rng, dtype, &shape, value));
        let nodes = [Node::Input(0), Node::Input(1), Node::Binary(Binary::Mul, 0, 1)];
        let op = reduce(&nodes, reducer, rank - kept);
        let got = compute(&device, op, &inputs, to, &shape[..kept]);
        let terms: Vec<f64> =
            coordinates(&shape).map(|at| inputs[0].value(&at) * inputs[1].value(&at)).collect();
        for (terms, &got) in terms.chunks(terms.len() / got.len()).zip(&got) {
            let want = match reducer {
                _ if terms.iter().any(|term| term.is_nan()) => f64::NAN,
                Reducer::Sum => terms.iter().sum(),
                Reducer::Product => terms.iter().product(),
                Reducer::Max => terms.iter().copied().fold(f64::MIN, f64::max),
                Reducer::Min => terms.iter().copied().fold(f64::MAX, f64::min),
            };
            assert_near(decode(to, got), decode(to, encode(to, want)), 0.0, case);
        }
    }
}

#[test]
fn long_sums_are_accurate_and_the_same_on_any_threads() {
    // Overlapping windows of a short buffer stand for tensors of 2²² elements.
    let rng = &mut Rng::with_seed(4);
    let values: Vec<f32> = (0..1 << 14).map(|_| 1.0 + rng.f32()).collect();
    for (shape, strides) in [([1, 1021, 4099], [0, 3, 1]), ([64, 255, 257], [1, 5, 7])] {
        let mut input =
            Array::packed(DType::F32, &shape, values.iter().map(|x| x.to_bits().into()));
        input.spec.strides = strides.to_vec();
        let (op, inputs) = (reduce(&[Node::Input(0)], Reducer::Sum, 2), [input]);
        let sums = [1, 2, 5]
            .map(|n| compute(&open(n, None), op.clone(), &inputs, DType::F32, &shape[..1]));
        assert!(sums[0] == sums[1] && sums[0] == sums[2]);
        for (first, &got) in sums[0].iter().enumerate().step_by(21) {
            let line =
                |at| values[first + at * strides[1] as usize..].iter().step_by(strides[2] as usize);
            let want: f64 =
                (0..shape[1]).flat_map(|at| line(at).take(shape[2])).map(|&x| f64::from(x)).sum();
            assert_near(decode(DType::F32, got), want, 3e-7 * want, shape);
        }
    }
}

#[test]
fn a_sum_of_2_to_the_28_elements_does_not_stall() {
    let mut input = Array::packed(DType::F32, &[1 << 28], [0.1f32.to_bits().into()]);
    input.spec.strides = vec![0];
    let op = reduce(&[Node::Input(0)], Reducer::Sum, 1);
    let got = compute(&open(2, None), op, &[input], DType::F32, &[]);
    let want = f64::from(0.1f32) * f64::from(1 << 28);
    assert_near(decode(DType::F32, got[0]), want, 1e-6 * want, ());
}
