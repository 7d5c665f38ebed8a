//! Each node of the expression vocabulary, in a `map` of its own.

use registry_core::DType::{self, BF16, Bool, F16, F32, F64, I32, I64, U8, U32};
use registry_core::expr::{Binary, Expr, Node, Unary};
use registry_core::{Faults, Primitive};

use super::{INDICES, INFINITY, NAN, Set};
use crate::array::{Array, Value};
use crate::case::{Case, Outcome, Trial, expect_fault};
use crate::compare::compare;
use crate::input::{Input, extremes, input, list};
use crate::layout::Layout;
use crate::raw::{Output, Stored, dispatch};
use crate::reference::expression::{Program, name, tolerance};
use crate::tolerance::Tolerance;

#[rustfmt::skip]
pub const UNARY: [Unary; 19] = {
    use Unary::*;
    [Neg, Abs, Not, CountOnes, LeadingZeros, Floor, Ceil, Trunc, Round, Sqrt, Exp, Expm1, Log,
     Log1p, Sin, Cos, Tanh, Erf, Erfc]
};

#[rustfmt::skip]
pub const BINARY: [Binary; 18] = {
    use Binary::*;
    [Add, Sub, Mul, Div, Rem, Min, Max, Pow, Atan2, And, Or, Xor, Shl, Shr, Eq, Ne, Lt, Le]
};

/// A `map` and its operands.
#[derive(Clone)]
pub struct Map {
    pub expr: Expr,
    pub inputs: Vec<Input>,
    pub scalars: Vec<u64>,
    pub shape: Vec<usize>,
}

impl Map {
    /// Loads each of `inputs`, then evaluates `nodes`.
    pub fn new(inputs: Vec<Input>, nodes: &[Node]) -> Self {
        let loads = (0..inputs.len()).map(Node::Input);
        let expr = Expr { nodes: loads.chain(nodes.iter().copied()).collect() };
        let shape = inputs.first().map_or(vec![5], |input| input.shape.clone());
        Self { expr, inputs, scalars: Vec::new(), shape }
    }

    pub fn types(&self) -> Vec<DType> {
        let inputs: Vec<DType> = self.inputs.iter().map(|input| input.dtype).collect();
        self.expr.types(&inputs).expect("the suite's expressions are well typed")
    }

    pub fn generate(&self, trial: &mut Trial<'_>) -> Vec<Array> {
        self.inputs.iter().map(|input| input.generate(&mut trial.random)).collect()
    }

    pub fn program<'a>(&'a self, types: &'a [DType], inputs: &'a [Array]) -> Program<'a> {
        Program { expr: &self.expr, types, inputs, scalars: &self.scalars, shape: &self.shape }
    }

    /// Queues it, and gives its output.
    pub fn queue(
        &self,
        trial: &Trial<'_>,
        arrays: &[Array],
    ) -> Result<Stored, registry_core::DeviceError> {
        let device = trial.device.handle();
        let upload = |(input, array): (&Input, _)| Stored::upload(device, array, input.layout);
        let inputs = self.inputs.iter().zip(arrays).map(upload).collect::<Result<Vec<_>, _>>()?;
        let output = Stored::alloc(device, self.types()[self.expr.nodes.len() - 1], &self.shape)?;
        let (map, inputs) = (Primitive::Map { expr: self.expr.clone() }, Vec::from_iter(&inputs));
        dispatch(device, &map, &inputs, Output::To(&output), &self.scalars, 1)?;
        Ok(output)
    }

    fn last(&self) -> Node {
        self.expr.nodes[self.expr.nodes.len() - 1]
    }

    fn check(&self, trial: &mut Trial<'_>) -> Outcome {
        let arrays = self.generate(trial);
        let actual = self.queue(trial, &arrays)?.read()?;
        let expected = self.program(&self.types(), &arrays).evaluate();
        // Neither zero is the lesser.
        let signed_zero = !matches!(self.last(), Node::Binary(Binary::Min | Binary::Max, ..));
        let tolerance = Tolerance { signed_zero, ..tolerance(self.last()) };
        compare("the output", &expected, &actual, tolerance, &arrays)
    }

    pub fn case(self, name: String) -> Case {
        let types = self.types();
        let transcendental = types.contains(&F64) && tolerance(self.last()).units >= 8.0;
        Case::new(name, &types, move |trial| self.check(trial)).optional(transcendental)
    }
}

fn add_node(set: &mut Set, map: Map, label: impl std::fmt::Display) {
    let name = format!("node/{}/{label}", name(map.last()));
    set.add(map.case(name));
}

pub fn add(set: &mut Set) {
    for &dtype in DType::STORED {
        let (a, b) = (extremes(dtype, 0), extremes(dtype, 1));
        for function in UNARY.into_iter().filter(|function| function.accepts(dtype)) {
            add_node(set, Map::new(vec![a.clone()], &[Node::Unary(function, 0)]), dtype);
        }
        for function in BINARY.into_iter().filter(|function| function.accepts(dtype)) {
            add_node(
                set,
                Map::new(vec![a.clone(), b.clone()], &[Node::Binary(function, 0, 1)]),
                dtype,
            );
        }
        let choice = vec![input(Bool, &a.shape), a.clone(), b];
        add_node(set, Map::new(choice, &[Node::Select(0, 1, 2)]), dtype);
        // The `cast` op covers every pair.
        for to in set.either(&[if dtype == F32 { BF16 } else { F32 }], DType::STORED) {
            add_node(
                set,
                Map::new(vec![a.clone()], &[Node::Cast(to, 0)]),
                format!("{dtype}/to-{to}"),
            );
        }
        let bits = Value::of(dtype, if matches!(dtype, U8 | U32) { 4e9 } else { -5e9 / 3e5 })
            .to_bits(dtype);
        add_node(set, Map::new(vec![], &[Node::Const(dtype, bits)]), dtype);
        let scalar = Map { scalars: vec![0, bits], ..Map::new(vec![], &[Node::Scalar(dtype, 1)]) };
        add_node(set, scalar, dtype);
    }
    for dtype in [F32, F64] {
        let x = input(dtype, &[301]);
        let operands = vec![x.clone().plant([0], NAN), x.clone().plant([1], INFINITY), x];
        add_node(set, Map::new(operands, &[Node::Fma(0, 1, 2)]), dtype);
    }
    for (&dtype, axis) in INDICES.iter().zip(0..) {
        let index = Map { shape: vec![3, 5, 7], ..Map::new(vec![], &[Node::Index(dtype, axis)]) };
        add_node(set, index, dtype);
    }
    constants(set);
    conversions(set);
    requirements(set);
}

/// Constants that a source language has no literal for, or that invite a compiler to fold.
fn constants(set: &mut Set) {
    let values = [("nan", F32, NAN), ("infinity", F32, -INFINITY), ("negative-zero", F32, -0.0)];
    let integers =
        [("least", I32, -INFINITY), ("greatest", I64, INFINITY), ("infinity", F64, INFINITY)];
    for (label, dtype, value) in values.into_iter().chain(integers) {
        let constant = Node::Const(dtype, Value::of(dtype, value).to_bits(dtype));
        add_node(set, Map::new(vec![], &[constant]), format!("{dtype}/{label}"));
    }
    for (dtype, function, value) in [
        (I32, Binary::Div, 0.0),
        (U32, Binary::Shl, 33.0),
        (F32, Binary::Mul, 0.0),
        (F32, Binary::Pow, 2.0),
        (F32, Binary::Pow, 0.5),
    ] {
        let constant = Node::Const(dtype, Value::of(dtype, value).to_bits(dtype));
        let map = Map::new(vec![extremes(dtype, 0)], &[constant, Node::Binary(function, 0, 1)]);
        add_node(set, map, format!("{dtype}/by-{}", value.to_string().replace('.', "_")));
    }
    let is_nan = Map::new(vec![extremes(F32, 0)], &[Node::Binary(Binary::Ne, 0, 0)]);
    add_node(set, is_nan, "f32/itself");
    let nodes = [Node::Index(I32, 0), Node::Cast(F32, 1), Node::Binary(Binary::Add, 0, 2)];
    let counted = Map::new(vec![input(F32, &[35, 36]).laid(Layout::Transposed)], &nodes);
    set.add(counted.case("node/index/i32/beside-a-view".into()));
}

fn conversions(set: &mut Set) {
    for (from, to) in
        [(F32, I32), (F32, U32), (I32, U32), (U32, I32), (F64, I64), (F16, BF16), (BF16, F16)]
    {
        let x = input(from, &[77]).between(0.01, 1e4).plant([0], -0.0).plant([1], -7.0);
        add_node(set, Map::new(vec![x], &[Node::Bitcast(to, 0)]), format!("{from}/to-{to}"));
    }
    // Only bits that are a normal float, since a backend may flush or quieten others.
    for (from, to, low, high) in
        [(U32, F32, 1e7, 2e9), (I32, F32, -2e9, -1e7), (I64, F64, 1e16, 9e18)]
    {
        let x = input(from, &[77]).between(low, high);
        add_node(set, Map::new(vec![x], &[Node::Bitcast(to, 0)]), format!("{from}/to-{to}"));
    }
    // A narrow value must be rounded even though it is never stored.
    for (wide, narrow) in [(F32, F16), (F32, BF16), (U32, U8)] {
        let round_trip =
            Map::new(vec![extremes(wide, 0)], &[Node::Cast(narrow, 0), Node::Cast(wide, 1)]);
        add_node(set, round_trip, format!("{wide}/through-{narrow}"));
    }
    let ties = list(
        F32,
        &[2049.0, 2051.0, 257.0, 259.0, 65519.0, 65520.0, 2.5f64.powi(-18), 0.5f64.powi(25)],
    );
    for to in [F16, BF16] {
        add_node(
            set,
            Map::new(vec![ties.clone()], &[Node::Cast(to, 0)]),
            format!("f32/ties-to-{to}"),
        );
    }
}

fn requirements(set: &mut Set) {
    let holds = input(Bool, &[1027]).cycle(&[1.0]);
    let require =
        |ok: Input, faults| Map::new(vec![ok, input(F32, &[1027])], &[Node::Require(faults, 0, 1)]);
    add_node(set, require(holds.clone(), Faults::NOT_CONVERGED), "f32/holds");
    let raising = [Faults::NOT_CONVERGED, Faults(1 << 9)]
        .map(|faults| require(holds.clone().plant([1026], 0.0), faults));
    let case = Case::new("node/require/f32/fault", &[F32, Bool], move |trial| {
        let arrays = raising[0].generate(trial);
        let (output, _other) =
            (raising[0].queue(trial, &arrays)?, raising[1].queue(trial, &arrays)?);
        expect_fault(trial.device.handle().wait(None), Faults(Faults::NOT_CONVERGED.0 | 1 << 9))?;
        let expected = raising[0].program(&raising[0].types(), &arrays).evaluate();
        compare("the output", &expected, &output.read()?, Tolerance::EXACT, &arrays)
    });
    set.add(case.alone());
}
