//! XLA's algebraic rewrites don't change what a fused expression or a graph gives.

use registry_core::DType::F32;
use registry_core::expr::Binary::{Add, Div, Mul, Pow, Sub};
use registry_core::expr::Node::{self, Binary, Cast, Const, Input, Unary};
use registry_core::expr::Unary::{Exp, Log, Neg, Sqrt};
use registry_core::expr::{Expr, NodeId};
use registry_core::ext::{GraphSpec, Slot};
use registry_core::{DType, OpSpec};

use super::graphs::step;
use super::rig::{Rig, Seeded, dense, map, read};

const X: [f32; 12] =
    [1e8, -0.0, 1.0, 0.1, -3.3, 7e-30, 3e38, 100.0, -100.0, 1e20, f32::INFINITY, f32::NAN];

fn number(value: f32) -> Node {
    Const(F32, value.to_bits().into())
}

/// Each follows `Input(0)`, and has a law of real numbers that floats don't obey.
fn expressions() -> Vec<Vec<Node>> {
    vec![
        vec![Unary(Exp, 0), Unary(Log, 1)],
        vec![number(1e8), Binary(Add, 0, 1), Binary(Sub, 2, 1)],
        vec![number(1e30), number(1e-30), Binary(Mul, 0, 1), Binary(Mul, 3, 2)],
        vec![number(0.0), Binary(Add, 0, 1)],
        vec![number(3e38), Binary(Div, 0, 1)],
        vec![Binary(Div, 0, 0), Binary(Div, 1, 0), Binary(Div, 2, 0)],
        vec![Binary(Mul, 0, 0), Unary(Sqrt, 1)],
        vec![Binary(Mul, 0, 0), Binary(Sub, 1, 1)],
        vec![number(0.01), Binary(Mul, 0, 0), Binary(Sub, 2, 1)],
        vec![Unary(Neg, 0), Unary(Exp, 0), Unary(Exp, 1), Binary(Mul, 2, 3)],
        vec![Unary(Exp, 0), Binary(Div, 1, 1)],
        vec![number(0.01), Unary(Exp, 0), Binary(Pow, 2, 1)],
        vec![number(4.0), Binary(Pow, 0, 1), Unary(Log, 2)],
        vec![Unary(Sqrt, 0), Binary(Div, 0, 1)],
        vec![Cast(DType::F16, 0), Cast(F32, 1)],
        vec![Cast(DType::BF16, 0), Cast(F32, 1), Binary(Sub, 0, 2)],
    ]
}

/// One node as an op on its operands, and which nodes those are.
fn alone(node: Node, dtype: DType, types: &[DType]) -> (OpSpec, Vec<NodeId>) {
    let (nodes, operands) = match node {
        Unary(op, a) => (vec![Input(0), Unary(op, 0)], vec![a]),
        Cast(to, a) => (vec![Input(0), Cast(to, 0)], vec![a]),
        Binary(op, a, b) => (vec![Input(0), Input(1), Binary(op, 0, 1)], vec![a, b]),
        constant => (vec![constant], vec![]),
    };
    let inputs = operands.iter().map(|&id| dense(types[id], &[X.len()])).collect();
    (map(&nodes, inputs, dense(dtype, &[X.len()])), operands)
}

#[test]
fn fused_and_in_a_graph_each_node_gives_what_it_does_alone() {
    let rig = Rig::cpu();
    let bits = |values: Vec<f32>| -> Vec<_> {
        values.into_iter().map(|value| (!value.is_nan()).then(|| value.to_bits())).collect()
    };
    for rest in expressions() {
        let nodes = [&[Input(0)], &rest[..]].concat();
        let types = Expr { nodes: nodes.clone() }.types(&[F32]).unwrap();
        let mut graph = GraphSpec::default();
        graph.slots = types.iter().map(|&dtype| Slot::new(dtype, X.len())).collect();
        (graph.inputs, graph.outputs) = (vec![0], vec![nodes.len() - 1]);
        let mut values = vec![rig.upload(F32, &X)];
        for (id, &node) in nodes.iter().enumerate().skip(1) {
            let (op, operands) = alone(node, types[id], &types);
            let output = rig.0.alloc(types[id], X.len()).unwrap();
            let inputs: Vec<_> = operands.iter().map(|&id| &values[id]).collect();
            rig.submit(&op, &inputs, &output, &[]).unwrap();
            values.push(output);
            graph.steps.push(step(graph.ops.len(), &operands, id, &[]));
            graph.ops.push(op);
        }
        let one_by_one = bits(read(values.last().unwrap()));

        let fused = map(&nodes, vec![dense(F32, &[X.len()])], dense(F32, &[X.len()]));
        assert_eq!(bits(rig.run(&fused, &[&values[0]])), one_by_one, "fused {nodes:?}");
        let output = rig.0.alloc(F32, X.len()).unwrap();
        rig.launch(&rig.0.compile(&graph).unwrap(), &fused, &[&values[0]], &[&output], &[])
            .unwrap();
        assert_eq!(bits(read(&output)), one_by_one, "a graph of {nodes:?}");
    }
}

#[test]
fn a_product_of_one_term_is_rounded_before_a_graph_adds_to_it() {
    let (rig, mut random) = (Rig::cpu(), Seeded(5));
    let (x, y, z) = (random.floats(16), random.floats(16), random.floats(256));
    let expected: Vec<_> = (0..256).map(|at| x[at / 16] * y[at % 16] + z[at]).collect();
    let inputs = [&x, &y, &z].map(|values| rig.upload(F32, values));
    let flat = |len| dense(F32, &[len]);
    let matmul = vec![dense(F32, &[16, 1]), dense(F32, &[1, 16])];
    let conv = vec![dense(F32, &[16, 1, 1, 1]); 2];
    for product in [
        OpSpec::new("matmul", matmul, vec![dense(F32, &[16, 16])]),
        OpSpec::new("conv2d", conv, vec![dense(F32, &[16, 16, 1, 1])]),
    ] {
        let (name, output) = (product.name.clone(), product.outputs[0].clone());
        let add = map(&[Input(0), Input(1), Binary(Add, 0, 1)], vec![output.clone(); 2], output);
        let mut graph = GraphSpec::default();
        graph.slots = [16, 16, 256, 256, 256].map(|len| Slot::new(F32, len)).into();
        (graph.inputs, graph.outputs) = (vec![0, 1, 2], vec![4]);
        graph.ops = vec![product, add];
        graph.steps = vec![step(0, &[0, 1], 3, &[]), step(1, &[3, 2], 4, &[])];
        let whole = OpSpec::new("graph", vec![flat(16), flat(16), flat(256)], vec![flat(256)]);
        let (kernel, output) = (rig.0.compile(&graph).unwrap(), rig.0.alloc(F32, 256).unwrap());
        rig.launch(&kernel, &whole, &inputs.each_ref(), &[&output], &[]).unwrap();
        assert_eq!(read::<f32>(&output), expected, "{name}");
    }
}
