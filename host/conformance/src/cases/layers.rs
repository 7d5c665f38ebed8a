//! Layers as graphs, where a backend may fuse an epilogue, or keep images channels-last.
//!
//! The data are small multiples of a power of two, so every step but the last is exact in each float
//! type, however the steps are fused.

use registry_core::DType::{self, BF16, F16, F32};
use registry_runtime::{Graph, Tensor};

use super::Set;
use crate::array::Array;
use crate::call::{Call, call};
use crate::case::{Case, Outcome, Trial};
use crate::compare::verify;
use crate::input::input;
use crate::tolerance::{Estimate, Tolerance};

/// A half type's activation may be evaluated to a sixteenth of the last place of an `f16`.
const HALF_ACTIVATION: Tolerance = Tolerance::new(512.0);
/// And its error may be that of a result of this size, where the result is smaller.
const LEAST_HALF_ACTIVATION: f64 = 1.0 / 1024.0;

/// Ops in sequence. Value 0 is the graph's input, and the other tensors are its constants.
#[derive(Clone)]
struct Network {
    dtype: DType,
    values: Vec<Source>,
}

#[derive(Clone)]
enum Source {
    /// A tensor of this shape that holds -1, 0 or 1 times this number.
    Tensor(Vec<usize>, f64),
    Step(Call, Vec<usize>),
}

fn op(name: &'static str) -> Call {
    call(name, [])
}

impl Network {
    fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, values: vec![Source::Tensor(shape.to_vec(), 1.0)] }
    }

    fn push(&mut self, source: Source) -> usize {
        self.values.push(source);
        self.values.len() - 1
    }

    fn constant(&mut self, shape: &[usize]) -> usize {
        self.push(Source::Tensor(shape.to_vec(), 1.0))
    }

    fn step(&mut self, call: Call, operands: &[usize]) -> usize {
        self.push(Source::Step(call, operands.to_vec()))
    }

    /// `call` of a value and a new constant.
    fn with(&mut self, call: Call, value: usize, shape: &[usize]) -> usize {
        let constant = self.constant(shape);
        self.step(call, &[value, constant])
    }

    /// Keeps the next layer's sums small.
    fn clipped(&mut self, value: usize) -> usize {
        self.step(op("clip").int("min", -1).int("max", 1), &[value])
    }

    fn case(self, name: String) -> Case {
        let name = format!("layers/{}/{name}", self.dtype);
        Case::new(name, &[self.dtype, F32], move |trial| self.run(trial))
    }

    fn run(&self, trial: &mut Trial<'_>) -> Outcome {
        let (mut arrays, mut tensors, mut last) = (Vec::<Array>::new(), Vec::new(), None);
        for source in &self.values {
            arrays.push(match source {
                Source::Tensor(shape, unit) => {
                    let choices: Vec<f64> = (0..shape.iter().product())
                        .map(|_| unit * trial.random.pick(&[-1.0, 0.0, 0.0, 1.0]))
                        .collect();
                    let array =
                        input(self.dtype, shape).cycle(&choices).generate(&mut trial.random);
                    tensors.push(trial.upload(&array)?);
                    array
                }
                Source::Step(call, operands) => {
                    let operands: Vec<_> = operands.iter().map(|&at| arrays[at].clone()).collect();
                    let expected = call.expected(&operands).remove(0);
                    let rounded = expected.map(|estimate| estimate.value.cast(expected.dtype));
                    last = Some((expected, Tolerance::of(call.op)));
                    rounded
                }
            });
        }
        let (x, sources) = (tensors.remove(0), self.values[1..].to_vec());
        let graph = Graph::new(move |x: &[Tensor]| {
            let (mut values, mut constants) = (x.to_vec(), tensors.iter());
            for source in &sources {
                let value = match source {
                    Source::Tensor(..) => constants.next().expect("each was uploaded").clone(),
                    Source::Step(call, operands) => {
                        let operands: Vec<_> = operands.iter().map(|&at| &values[at]).collect();
                        x[0].device().run(call.op, &operands, &call.attrs())?.remove(0)
                    }
                };
                values.push(value);
            }
            Ok(values.split_off(values.len() - 1))
        });
        let (mut expected, mut tolerance) = last.expect("a network has a step");
        if self.dtype != F32 && tolerance.units > 0.0 {
            let floor = |it: Estimate| it.magnitude.max(LEAST_HALF_ACTIVATION);
            expected = expected.map(|it| Estimate { magnitude: floor(it), ..it });
            tolerance = HALF_ACTIVATION;
        }
        verify("the result", &expected, &graph.run(&[&x])?[0], tolerance)
    }
}

pub fn add(set: &mut Set) {
    for dtype in set.either(&[F32, F16], &[F32, F16, BF16]) {
        dense(set, dtype);
        activations(set, dtype);
        images(set, dtype);
        heads(set, dtype);
    }
}

/// Every stage of an epilogue, after products that backends have different kernels for.
fn dense(set: &mut Set, dtype: DType) {
    let products = [
        ("one-row", [1, 40, 264], true),
        ("few-rows", [5, 72, 136], false),
        ("one-column", [44, 1, 72], false),
        ("tiles", [140, 136, 72], true),
        ("odd", [67, 69, 75], false),
        ("long", [20, 24, 4104], true),
    ];
    for (name, [m, n, k], transposed) in products {
        let mut net = Network::new(dtype, &[m, k]);
        let [bias, factor, residual] =
            [&[n][..], &[m, n], &[m, n]].map(|shape| net.constant(shape));
        let product = op("matmul").flag("transpose_b", transposed);
        let product = net.with(product, 0, &if transposed { [n, k] } else { [k, n] });
        let biased = net.step(op("add"), &[product, bias]);

        let mut late = net.clone();
        let active = late.step(op("relu"), &[biased]);
        let gated = late.step(op("mul"), &[factor, active]);
        late.step(op("add"), &[residual, gated]);
        set.add(late.case(format!("{name}/residual-last")));

        let summed = net.step(op("add"), &[biased, residual]);
        let active = net.step(op("clip").int("min", -3).int("max", 6), &[summed]);
        net.step(op("cast").text("to", if dtype == F32 { "bf16" } else { "f32" }), &[active]);
        let case = net.case(format!("{name}/residual-first"));
        set.add(Case { dtypes: vec![dtype, F32, BF16], ..case });
    }
}

fn activations(set: &mut Set, dtype: DType) {
    let functions = ["gelu", "silu", "sigmoid", "tanh"].map(|name| (name, op(name)));
    let by_tanh = ("gelu-tanh", op("gelu").text("approximate", "tanh"));
    for (name, function) in functions.into_iter().chain([by_tanh]) {
        let mut net = Network::new(dtype, &[72, 136]);
        let weight = net.push(Source::Tensor(vec![136, 64], 0.25));
        let bias = net.push(Source::Tensor(vec![64], 0.125));
        let product = net.step(op("matmul"), &[0, weight]);
        let biased = net.step(op("add"), &[product, bias]);
        net.step(function, &[biased]);
        set.add(net.case(name.into()));
    }
}

fn images(set: &mut Set, dtype: DType) {
    let padded = || op("conv2d").int("padding", 1);
    let mut net = Network::new(dtype, &[2, 3, 18, 22]);
    let [weight, bias] = [&[16, 3, 5, 5][..], &[16]].map(|shape| net.constant(shape));
    let stem = net.step(op("conv2d").int("stride", 2).int("padding", 2), &[0, weight, bias]);
    let stem = net.clipped(stem);
    let pool = op("max_pool").int("window", 3).int("before", 1).int("after", 1);
    let pooled = net.step(pool, &[stem]);
    let inner = net.with(padded(), stem, &[24, 16, 3, 3]);
    let inner = net.with(op("add"), inner, &[24, 1, 1]);
    let inner = net.clipped(inner);
    let inner = net.with(padded().int("groups", 24), inner, &[24, 1, 3, 3]);
    let inner = net.clipped(inner);
    let outer = net.with(op("conv2d"), inner, &[16, 24, 1, 1]);
    let outer = net.step(op("add"), &[outer, pooled]);
    let outer = net.clipped(outer);
    net.with(padded().int("stride", 2).int("groups", 2), outer, &[20, 8, 3, 3]);
    set.add(net.case("residual-block".into()));

    let mut net = Network::new(dtype, &[1, 8, 5, 6]);
    let first = net.with(padded(), 0, &[12, 8, 3, 3]);
    let first = net.clipped(first);
    let half = op("slice").ints("axes", &[1]).ints("start", &[4]).ints("stop", &[12]);
    let half = net.step(half, &[first]);
    let joined = net.step(op("concat").int("axis", 1), &[half, 0]);
    let scaled = net.with(op("mul"), joined, &[1, 16, 1, 1]);
    let doubled = op("resize").ints("shape", &[1, 16, 10, 12]).text("scales", "1,1,2,2");
    let doubled = net.step(doubled, &[scaled]);
    let framed = op("pad").ints("before", &[0, 0, 1, 0]).ints("after", &[0, 0, 0, 2]);
    let framed = net.step(framed, &[doubled]);
    let last = net.with(op("conv2d"), framed, &[16, 16, 2, 2]);
    let corner = op("slice").ints("start", &[0, 0, 1, 0]).ints("stop", &[1, 16, 11, 13]);
    let corner = net.step(corner, &[framed]);
    net.step(op("sub"), &[last, corner]);
    set.add(net.case("joined-and-resized".into()));
}

/// Attention whose heads are joined. Queries of zeros weigh the 16 keys alike, which is exact.
fn heads(set: &mut Set, dtype: DType) {
    for queries in [1, 70] {
        let mut net = Network::new(dtype, &[2, 2, 16, 32]);
        let q = net.push(Source::Tensor(vec![2, 4, queries, 32], 0.0));
        let mixed = net.step(op("attention"), &[q, 0, 0]);
        let joined = net.step(op("transpose").ints("perm", &[0, 2, 1, 3]), &[mixed]);
        net.step(op("reshape").ints("shape", &[2, -1, 128]), &[joined]);
        set.add(net.case(format!("joined-heads/{queries}-queries")));
    }
}
