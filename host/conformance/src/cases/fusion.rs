//! Fused against eager: a graph or a formula must give what its ops give one by one.
//!
//! Each chain is an identity of real numbers that floats don't obey, so a compiler that rewrites it
//! changes the result. The ops themselves are compared with the reference by their own cases.

use registry_core::DType::{self, F32, F64};
use registry_runtime::{Attrs, Graph, Result, Tensor};

use super::Set;
use crate::call::call;
use crate::case::{Buffers, Case, Outcome, Trial};
use crate::compare::{compare, download, verify};
use crate::input::extremes;
use crate::tolerance::{Estimate, Tolerance};

/// A name, and formulas of one op each. `a` and `b` are the inputs, `c` is the result of the first
/// formula, and `d` that of the second.
type Chain = (&'static str, &'static [&'static str]);

/// The first `EVERY_DTYPE` of these also run on `f64` in the default set.
const ALGEBRAIC: &[Chain] = &[
    ("self-difference", &["a - a", "c == 0"]),
    ("absorbed-constant", &["a + 1e17", "c - 1e17"]),
    ("absorbed-input", &["a + b", "c - b"]),
    ("self-quotient", &["a / a", "c == 1"]),
    ("own-negation", &["-a", "a + c"]),
    ("commuted-sums", &["a + b", "b + a", "c - d"]),
    ("two-addends", &["a + 0.1", "c + 0.2"]),
    ("times-zero", &["a * 0", "c == 0"]),
    ("plus-zero", &["a + 0", "1 / c"]),
    ("negated-difference", &["a - b", "-c", "1 / d"]),
    ("cancelled-factor", &["a * b", "c / b"]),
    ("two-factors", &["a * 1e30", "c * 1e-30"]),
    ("two-divisors", &["a / b", "c / b"]),
    ("squared-root", &["sqrt(a)", "c * c"]),
    ("root-of-square", &["a * a", "sqrt(c)"]),
    ("reciprocal-root", &["sqrt(a)", "1 / c"]),
    ("fraction", &["floor(a)", "a - c"]),
    ("compared-difference", &["a - b", "c >= 0"]),
];
const EVERY_DTYPE: usize = 3;

const TRANSCENDENTAL: &[Chain] = &[
    ("log-of-exp", &["exp(a)", "log(c)"]),
    ("exp-of-log", &["log(a)", "exp(c)"]),
    ("product-of-exps", &["exp(a)", "exp(b)", "c * d"]),
];

pub fn add(set: &mut Set) {
    // An op on one value twice can be rewritten even when it runs alone, so these need the reference.
    for (op, formula) in [("sub", "a - a"), ("div", "a / a")] {
        for dtype in [F32, F64] {
            let name = format!("fusion/{dtype}/{op}-of-one-value");
            set.add(Case::new(name, &[dtype], move |trial| with_itself(trial, dtype, op, formula)));
        }
    }
    let of_doubles = set.either(&ALGEBRAIC[..EVERY_DTYPE], ALGEBRAIC);
    for (dtype, chains) in [(F32, [ALGEBRAIC, TRANSCENDENTAL].concat()), (F64, of_doubles)] {
        for (name, steps) in chains {
            let name = format!("fusion/{dtype}/{name}");
            set.add(
                Case::new(name, &[dtype], move |trial| run(trial, dtype, steps)).on(Buffers::Plain),
            );
        }
    }
}

fn map(formula: &str, inputs: &[Tensor]) -> Result<Tensor> {
    let attrs = Attrs::new().with("expr", formula);
    Ok(inputs[0].device().run("map", &Vec::from_iter(inputs), &attrs)?.remove(0))
}

fn one_by_one(steps: &[&str], inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut values = inputs.to_vec();
    for step in steps {
        values.push(map(step, &values)?);
    }
    Ok(values.split_off(values.len() - 1))
}

/// The steps as a single formula of `a` and `b`.
fn composed(steps: &[&str]) -> String {
    let earlier = ['c', 'd'].into_iter().zip(&steps[..steps.len() - 1]).rev();
    earlier.fold(steps[steps.len() - 1].to_owned(), |formula, (name, step)| {
        formula.replace(name, &format!("({step})"))
    })
}

fn with_itself(trial: &mut Trial<'_>, dtype: DType, op: &'static str, formula: &str) -> Outcome {
    let x = extremes(dtype, 0).generate(&mut trial.random);
    let result = map(formula, &[trial.upload(&x)?])?;
    let expected = call(op, []).expected(&[x.clone(), x]);
    verify(&format!("`{formula}`"), &expected[0], &result, Tolerance::of(op))
}

fn run(trial: &mut Trial<'_>, dtype: DType, steps: &'static [&'static str]) -> Outcome {
    let arrays = [0, 1].map(|operand| extremes(dtype, operand).generate(&mut trial.random));
    let inputs = [trial.upload(&arrays[0])?, trial.upload(&arrays[1])?];
    let eager = download(&one_by_one(steps, &inputs)?[0])?.map(Estimate::exact);

    let graph = Graph::new(move |inputs: &[Tensor]| one_by_one(steps, inputs));
    let formula = composed(steps);
    let fused = [
        ("as a graph", graph.run(&[&inputs[0], &inputs[1]])?.remove(0)),
        ("as one formula", map(&formula, &inputs)?),
    ];
    fused.iter().try_for_each(|(how, result)| {
        compare(
            &format!("`{formula}` {how}"),
            &eager,
            &download(result)?,
            Tolerance::EXACT,
            &arrays,
        )
    })
}
