//! Seeded random graphs, which meet fusion and buffer reuse in ways that no list foresees.

use std::sync::Arc;

use registry_core::DType::{self, F32, I32};

use super::Set;
use crate::array::{Array, Value};
use crate::call::{Call, call};
use crate::case::{Buffers, Case, Outcome, Problem, Trial};
use crate::compare::verify;
use crate::input::input;
use crate::random::Random;
use crate::tolerance::{Estimate, Expected, Tolerance, epsilon};
use registry_runtime::{Graph, Result, Tensor};

const INPUTS: usize = 3;
/// How often the reference reruns with errors injected, to learn how far they spread.
const PROBES: usize = 8;

pub fn add(set: &mut Set) {
    for number in 0..if set.full { 100 } else { 8 } {
        for dtype in [F32, I32] {
            let buffers = if number % 4 == 3 { Buffers::Guarded } else { Buffers::Plain };
            let name = format!("random/graph/{dtype}/{number}");
            set.add(Case::new(name, &[dtype], move |trial| run(trial, dtype)).on(buffers));
        }
    }
}

/// Ops over values that are numbered from the inputs on. Each value is `n` by `n`, or broadcasts
/// to that, so that most ops can follow most others.
struct Recipe {
    steps: Vec<(Call, Vec<usize>)>,
    outputs: Vec<usize>,
}

impl Recipe {
    fn generate(random: &mut Random, inputs: &[Array]) -> Self {
        let (mut values, mut steps) = (inputs.to_vec(), Vec::new());
        let count = 6 + random.below(7);
        while steps.len() < count {
            let (call, arity) = pick(random, inputs[0].dtype);
            let mut operands = vec![values.len() - 1 - random.below(2), random.below(values.len())];
            operands.truncate(arity);
            let arrays: Vec<Array> = operands.iter().map(|&id| values[id].clone()).collect();
            if call.op == "matmul" && arrays[0].shape[1] != arrays[1].shape[0] {
                continue;
            }
            let result = call.expected(&arrays)[0].map(|estimate| estimate.value);
            if result.dtype.is_int() || result.items.iter().all(|value| value.float().abs() < 100.0)
            {
                values.push(result);
                steps.push((call, operands));
            }
        }
        let last = values.len() - 1;
        Self { steps, outputs: vec![last, last - 1, INPUTS + random.below(count)] }
    }

    fn apply(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut values = inputs.to_vec();
        for (call, operands) in &self.steps {
            let operands: Vec<&Tensor> = operands.iter().map(|&id| &values[id]).collect();
            values.push(inputs[0].device().run(call.op, &operands, &call.attrs())?.remove(0));
        }
        Ok(self.outputs.iter().map(|&id| values[id].clone()).collect())
    }

    /// The outputs, with each float moved by `noise()` times the error that its op is allowed.
    fn evaluate(&self, inputs: &[Array], mut noise: impl FnMut() -> f64) -> Vec<Array> {
        let mut values = inputs.to_vec();
        for (call, operands) in &self.steps {
            let operands: Vec<Array> = operands.iter().map(|&id| values[id].clone()).collect();
            let unit = call.tolerance().units.max(2.0) * epsilon(F32);
            values.push(call.expected(&operands)[0].map(|estimate| match estimate.value {
                Value::Float(value) => Value::Float(value + noise() * unit * estimate.magnitude),
                exact => exact,
            }));
        }
        self.outputs.iter().map(|&id| values[id].clone()).collect()
    }

    /// The outputs, for a tolerance of one unit.
    fn expected(&self, inputs: &[Array], random: &mut Random) -> Vec<Expected> {
        let mut expected: Vec<Expected> = self
            .evaluate(inputs, || 0.0)
            .iter()
            .map(|output| output.map(Estimate::exact))
            .collect();
        for _ in 0..PROBES {
            let probe = self.evaluate(inputs, || random.sign() * random.between(0.5, 1.5));
            let estimates = expected.iter_mut().flat_map(|output| &mut output.items);
            for (estimate, moved) in estimates.zip(probe.iter().flat_map(|output| &output.items)) {
                let distance = (moved.float() - estimate.value.float()).abs();
                estimate.magnitude = estimate.magnitude.max(4.0 * distance / epsilon(F32));
            }
        }
        expected
    }

    fn describe(&self) -> String {
        let step = |(id, (call, operands)): (usize, &(Call, Vec<usize>))| {
            format!("{id} = {}{operands:?}", call.op)
        };
        (INPUTS..).zip(&self.steps).map(step).collect::<Vec<_>>().join("; ")
    }
}

/// An op, and how many operands it takes.
fn pick(random: &mut Random, dtype: DType) -> (Call, usize) {
    let op = |name| call(name, []);
    let axis = random.below(2) as i64;
    match random.below(if dtype.is_float() { 12 } else { 9 }) {
        0..=3 => (op(random.pick(&["add", "sub", "mul", "mul", "maximum"])), 2),
        4 => (op(random.pick(&["neg", "abs", "relu"])), 1),
        5 => (op(random.pick(&["sum", "max"])).ints("axes", &[axis]).flag("keepdims", true), 1),
        6 => (op("transpose"), 1),
        7 => (
            op("slice")
                .ints("axes", &[axis])
                .ints("start", &[-1])
                .ints("stop", &[-999])
                .ints("step", &[-1]),
            1,
        ),
        8 => (op("matmul"), 2),
        9 => (op("softmax").int("axis", axis), 1),
        _ => (op(random.pick(&["tanh", "sigmoid", "gelu", "silu", "sin"])), 1),
    }
}

fn run(trial: &mut Trial<'_>, dtype: DType) -> Outcome {
    let n = trial.random.pick(&[5, 8, 11]);
    let draw = |random: &mut Random| {
        [[n, n], [n, n], [1, n]].map(|shape| input(dtype, &shape).generate(random))
    };
    let first = draw(&mut trial.random);
    let recipe = Arc::new(Recipe::generate(&mut trial.random, &first));
    let traced = recipe.clone();
    let graph = Graph::new(move |inputs: &[Tensor]| traced.apply(inputs));

    let mut runs = Vec::new();
    for arrays in [first, draw(&mut trial.random)] {
        let tensors =
            arrays.iter().map(|array| trial.upload(array)).collect::<Result<Vec<_>, Problem>>()?;
        runs.push((
            recipe.expected(&arrays, &mut trial.random),
            graph.run(&Vec::from_iter(&tensors))?,
        ));
    }
    for (expected, outputs) in &runs {
        for ((expected, output), id) in expected.iter().zip(outputs).zip(&recipe.outputs) {
            verify(
                &format!("value {id} in `{}`", recipe.describe()),
                expected,
                output,
                Tolerance::new(1.0),
            )?;
        }
    }
    Ok(())
}
