//! Op specs that between them reach every kind of kernel, for tests that compile them all.

use registry_core::expr::{Binary, Expr, Node, Unary};
use registry_core::{DType, Faults, OpSpec, OperandSpec, Place, Primitive, Reducer, UpdateMode};

const UNARY: [Unary; 19] = {
    use Unary::*;
    [
        Neg,
        Abs,
        Not,
        CountOnes,
        LeadingZeros,
        Floor,
        Ceil,
        Trunc,
        Round,
        Sqrt,
        Exp,
        Expm1,
        Log,
        Log1p,
        Sin,
        Cos,
        Tanh,
        Erf,
        Erfc,
    ]
};
const BINARY: [Binary; 18] = {
    use Binary::*;
    [Add, Sub, Mul, Div, Rem, Min, Max, Pow, Atan2, And, Or, Xor, Shl, Shr, Eq, Ne, Lt, Le]
};
/// One dtype of each size.
const WIDTHS: [DType; 4] = [DType::U8, DType::F16, DType::F32, DType::I64];

/// Ops that a target with every dtype plans.
pub fn samples() -> Vec<OpSpec> {
    [functions(), layouts(), reductions(), indexed(), crate::kernels::samples()].concat()
}

fn dense(dtype: DType, shape: &[usize]) -> OperandSpec {
    OperandSpec::contiguous(dtype, shape)
}

fn strided(dtype: DType, shape: &[usize], strides: &[isize], offset: usize) -> OperandSpec {
    let mut operand = dense(dtype, shape);
    (operand.strides, operand.offset, operand.buffer_len) = (strides.into(), offset, 1 << 30);
    operand
}

fn map(nodes: Vec<Node>, inputs: Vec<OperandSpec>, dtype: DType) -> OpSpec {
    let output = dense(dtype, &inputs[0].shape);
    OpSpec::of_primitive(Primitive::Map { expr: Expr { nodes } }, inputs, output)
}

fn functions() -> Vec<OpSpec> {
    let mut ops = Vec::new();
    for &dtype in DType::STORED {
        let mut add = |rest: &[Node], result| {
            let nodes = [&[Node::Input(0), Node::Scalar(dtype, 0)], rest].concat();
            ops.push(map(nodes, vec![dense(dtype, &[1001])], result));
        };
        let exact = if dtype == DType::F64 { &UNARY[..10] } else { &UNARY };
        for &op in exact.iter().filter(|op| op.accepts(dtype)) {
            add(&[Node::Unary(op, 0)], dtype);
        }
        for op in BINARY.into_iter().filter(|op| op.accepts(dtype)) {
            if dtype != DType::F64 || !matches!(op, Binary::Pow | Binary::Atan2) {
                add(
                    &[Node::Binary(op, 0, 1)],
                    if op.is_comparison() { DType::Bool } else { dtype },
                );
            }
        }
        for &to in DType::STORED {
            add(&[Node::Cast(to, 0)], to);
            if to != dtype && to.size() == dtype.size() && to.size() > 1 {
                add(&[Node::Bitcast(to, 0)], to);
            }
        }
        if matches!(dtype, DType::F32 | DType::F64) {
            add(&[Node::Const(dtype, 0), Node::Fma(0, 1, 2)], dtype);
        }
        let checked = [
            Node::Index(if dtype.size() == 8 { DType::I64 } else { DType::I32 }, 0),
            Node::Cast(DType::Bool, 2),
            Node::Select(3, 0, 1),
            Node::Require(Faults::NOT_CONVERGED, 3, 4),
        ];
        add(&checked, dtype);
    }
    ops
}

fn layouts() -> Vec<OpSpec> {
    let mut ops = Vec::new();
    for dtype in WIDTHS {
        let inputs = [
            dense(dtype, &[1 << 28]),
            strided(dtype, &[1001], &[-1], 1001),
            strided(dtype, &[100, 64], &[0, 1], 0),
            strided(dtype, &[100, 64], &[1, 0], 0),
            strided(dtype, &[5, 7, 9], &[1, 100, 10], 3),
            strided(dtype, &[1024, 1024], &[1, 1024], 0),
            strided(dtype, &[3, 31, 101], &[4000, 1, 31], 1),
        ];
        ops.extend(inputs.map(|input| map(vec![Node::Input(0)], vec![input], dtype)));
        let mut in_place = map(vec![Node::Input(0)], vec![dense(dtype, &[77])], dtype);
        in_place.outputs[0].in_place = Some(0);
        ops.push(in_place);
    }
    ops
}

fn reductions() -> Vec<OpSpec> {
    let reduce = |input: OperandSpec, reducer, axes| {
        let output = dense(input.dtype, &input.shape[..input.shape.len() - axes]);
        let expr = Expr { nodes: vec![Node::Input(0), Node::Cast(input.dtype.widened(), 0)] };
        OpSpec::of_primitive(Primitive::Reduce { expr, reducer, axes }, vec![input], output)
    };
    let mut ops = Vec::new();
    for dtype in WIDTHS {
        ops.extend([
            reduce(dense(dtype, &[1 << 28]), Reducer::Sum, 1),
            reduce(dense(dtype, &[1000, 3]), Reducer::Sum, 1),
            reduce(dense(dtype, &[10, 50_257]), Reducer::Sum, 1),
            reduce(strided(dtype, &[1001, 999], &[1, 1001], 0), Reducer::Sum, 1),
            reduce(strided(dtype, &[4096, 4096], &[1, 4096], 0), Reducer::Sum, 1),
            reduce(strided(dtype, &[5, 7, 9, 11], &[1, 900, 100, 7], 3), Reducer::Sum, 2),
        ]);
    }
    for dtype in [DType::F32, DType::F64, DType::I32, DType::U32, DType::I64] {
        let reducers = [Reducer::Sum, Reducer::Product, Reducer::Max, Reducer::Min];
        ops.extend(reducers.map(|reducer| reduce(dense(dtype, &[100, 4096]), reducer, 1)));
    }
    ops
}

fn indexed() -> Vec<OpSpec> {
    let mut ops = Vec::new();
    for (dtype, index) in WIDTHS.into_iter().zip([DType::U32, DType::I32, DType::I32, DType::I64]) {
        let (table, indices) = (dense(dtype, &[100, 64]), dense(index, &[5000]));
        for (axis, shape) in [[5000, 64], [100, 5000]].into_iter().enumerate() {
            let inputs = vec![table.clone(), indices.clone()];
            ops.push(OpSpec::of_primitive(
                Primitive::Gather { axis },
                inputs,
                dense(dtype, &shape),
            ));
        }
        let mut output = table.clone();
        output.in_place = Some(0);
        let modes = [UpdateMode::Set, UpdateMode::Add];
        for &mode in &modes[..if dtype.size() < 4 { 1 } else { 2 }] {
            let mut update = |place, shape: &[usize], rest: &[OperandSpec]| {
                let inputs = [&[table.clone(), dense(dtype, shape)], rest].concat();
                let primitive = Primitive::Update { mode, place };
                ops.push(OpSpec::of_primitive(primitive, inputs, output.clone()));
            };
            let region =
                |start: [usize; 2], dynamic| Place::Region { start: start.into(), dynamic };
            update(Place::Indices { axis: 0 }, &[5000, 64], std::slice::from_ref(&indices));
            update(region([1, 3], vec![]), &[7, 9], &[]);
            update(region([99, 0], vec![]), &[7, 9], &[]);
            update(region([0, 0], vec![0]), &[1, 64], &[dense(index, &[])]);
        }
    }
    ops
}
