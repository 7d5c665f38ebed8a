//! Products of 8-bit integers, alone and as the layers of a quantised model.

use registry_core::DType::{self, F32, I8, U8};
use registry_runtime::{Attrs, Graph, Tensor};

use super::{Set, label};
use crate::call::call;
use crate::case::{Case, Outcome, Trial};
use crate::compare::verify_exact;
use crate::input::input;
use crate::layout::Layout;

pub fn add(set: &mut Set) {
    for (left, right) in [(U8, I8), (U8, U8), (I8, I8), (I8, U8)] {
        let product = |shapes: &[&[usize]]| {
            let dtypes = [left, right].into_iter().cycle();
            call(
                "integer_matmul",
                shapes.iter().zip(dtypes).map(|(shape, dtype)| input(dtype, shape)),
            )
        };
        set.add(product(&[&[19, 37], &[37, 83]]).case(format!("by-{right}")));
        set.add(
            product(&[&[2, 7, 300], &[300, 70], &[], &[70]])
                .case(format!("by-{right}/zero-points")),
        );
        // An instruction that adds pairs in 16 bits would saturate, and one `f32` sum would round.
        let extreme =
            |dtype, shape| input(dtype, shape).cycle(&[if dtype == U8 { 255.0 } else { -128.0 }]);
        let operands = [extreme(left, &[3, 1031]), extreme(right, &[1031, 5]).plant([0], 1.0)];
        set.add(call("integer_matmul", operands).case(format!("by-{right}/extremes")));
        for [m, k, n] in set.either(&[[13, 68, 150]], &[[13, 68, 150], [1, 64, 64], [9, 30, 7]]) {
            let name = format!("integer_matmul/{left}/by-{right}/layer-{}", label(&[m, k, n]));
            set.add(Case::new(name, &[U8, F32], move |trial| {
                layer(trial, [left, right], [m, k, n])
            }));
        }
    }
    let product =
        |shapes: &[&[usize]]| call("integer_matmul", shapes.iter().map(|shape| input(U8, shape)));
    set.add(product(&[&[2, 3, 9], &[9, 5], &[2, 3, 1], &[1, 5]]).case("zero-point-for-each-row"));
    set.add(product(&[&[2, 1, 3, 9], &[3, 9, 5], &[3, 1], &[3, 1, 5]]).case("batches"));
    set.add(product(&[&[3, 0], &[0, 4]]).case("no-terms"));
    for layout in Layout::VIEWS {
        let operands = [&[2, 8, 24][..], &[2, 24, 20]].map(|shape| input(U8, shape).laid(layout));
        let zeros = [input(U8, &[]), input(U8, &[2, 1, 20])];
        set.add(call("integer_matmul", operands.into_iter().chain(zeros)).case(layout.name()));
    }
}

/// `relu(sums * scale + bias) + residual` with constant weights, which a backend may pack and fuse.
/// The scales are powers of two and the addends are integers, so every step is exact.
fn layer(trial: &mut Trial<'_>, [left, right]: [DType; 2], [m, k, n]: [usize; 3]) -> Outcome {
    let arrays = [
        input(left, &[m, k]),
        input(right, &[k, n]),
        input(left, &[]),
        input(right, &[n]),
        input(F32, &[n]).cycle(&[0.5, 1.0, -2.0]),
        input(F32, &[n]).cycle(&[3.0, -700.0, 0.0, 41.0, 9.0]),
        input(F32, &[m, n]).cycle(&[1.0, -2.0, 5.0, 0.0, 8.0, -9.0, 4.0]),
    ]
    .map(|input| input.generate(&mut trial.random));
    let mut expected =
        call("integer_matmul", []).expected(&arrays[..4])[0].map(|it| it.value.cast(F32));
    expected.dtype = F32;
    for (op, operand) in [("mul", Some(4)), ("add", Some(5)), ("relu", None), ("add", Some(6))] {
        let operands: Vec<_> =
            [expected].into_iter().chain(operand.map(|at| arrays[at].clone())).collect();
        expected = call(op, []).expected(&operands)[0].map(|it| it.value.cast(F32));
    }
    let tensors = arrays.iter().map(|array| trial.upload(array)).collect::<Result<Vec<_>, _>>()?;
    let x = tensors[0].clone();
    let graph = Graph::new(move |x: &[Tensor]| {
        let sums =
            x[0].apply("integer_matmul", &[&tensors[1], &tensors[2], &tensors[3]], &Attrs::new())?;
        Ok(vec![sums.cast(F32)?.mul(&tensors[4])?.add(&tensors[5])?.relu()?.add(&tensors[6])?])
    });
    verify_exact("the layer", &expected, &graph.run(&[&x])?[0])
}
