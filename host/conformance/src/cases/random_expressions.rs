//! Seeded random expressions over random views.

use registry_core::DType::{self, BF16, Bool, F16, F32, I32, U8, U32};
use registry_core::expr::{Node, NodeId};

use super::Set;
use super::nodes::{BINARY, Map, UNARY};
use crate::array::Value;
use crate::case::{Case, Outcome, Problem, Trial};
use crate::compare::compare;
use crate::input::input;
use crate::layout::Layout;
use crate::random::Random;
use crate::tolerance::Tolerance;

/// The dtypes that every backend has.
const STORED: [DType; 7] = [F32, F16, BF16, I32, U32, U8, Bool];

pub fn add(set: &mut Set) {
    for number in 0..if set.full { 300 } else { 40 } {
        set.add(Case::new(format!("random/expression/{number}"), &STORED, run));
    }
}

fn run(trial: &mut Trial<'_>) -> Outcome {
    loop {
        let map = generate(&mut trial.random);
        let arrays = map.generate(trial);
        let expected = map.program(&map.types(), &arrays).bound();
        // An expression that is mostly NaN or constant would prove little.
        let settled: Vec<_> = expected.items.iter().filter(|item| !item.is_any()).collect();
        if 2 * settled.len() < expected.items.len()
            || settled.iter().all(|item| item.value == settled[0].value)
        {
            continue;
        }
        let actual = map.queue(trial, &arrays)?.read()?;
        return compare("the output", &expected, &actual, Tolerance::new(1.0), &arrays).map_err(
            |problem| match problem {
                Problem::Wrong { message, mismatch } => Problem::Wrong {
                    message: format!("{message}, for {:?}", map.expr.nodes),
                    mismatch,
                },
                other => other,
            },
        );
    }
}

struct Builder<'a> {
    map: Map,
    random: &'a mut Random,
}

fn generate(random: &mut Random) -> Map {
    let shape: Vec<usize> =
        (0..1 + random.below(3)).map(|_| random.pick(&[2, 3, 4, 7, 8])).collect();
    let inputs = (0..2 + random.below(3)).map(|_| {
        let layout =
            if random.below(2) == 0 { Layout::Contiguous } else { random.pick(&Layout::VIEWS) };
        let dtype = random.pick(&[F32, F32, F32, F16, BF16, I32, U32, U8, Bool]);
        input(dtype, &shape).laid(layout)
    });
    let mut builder = Builder { map: Map::new(inputs.collect(), &[]), random };
    let dtype = builder.random.pick(&[F32, F32, F32, I32, U32]);
    let root = builder.value(dtype, 4);
    builder.push(Node::Cast(dtype, root));
    builder.map
}

impl Builder<'_> {
    fn push(&mut self, node: Node) -> NodeId {
        self.map.expr.nodes.push(node);
        self.map.expr.nodes.len() - 1
    }

    /// A node of `dtype`, at most `depth` functions deep.
    fn value(&mut self, dtype: DType, depth: usize) -> NodeId {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(dtype) };
        let node = match self.random.below(10) {
            0..=2 => {
                let functions: Vec<_> =
                    UNARY.into_iter().filter(|function| function.accepts(dtype)).collect();
                Node::Unary(self.random.pick(&functions), self.value(dtype, depth))
            }
            3 => Node::Select(self.value(Bool, depth), self.value(dtype, depth), self.leaf(dtype)),
            4 if dtype == F32 => Node::Fma(self.value(F32, depth), self.leaf(F32), self.leaf(F32)),
            5 => {
                let from = self.random.pick(&[F32, I32, U32, Bool]);
                Node::Cast(dtype, self.value(from, depth))
            }
            _ => {
                let from =
                    if dtype == Bool { self.random.pick(&[F32, I32, U32, Bool]) } else { dtype };
                let gives = |function: &registry_core::expr::Binary| {
                    if function.is_comparison() { Bool } else { from }
                };
                let functions: Vec<_> = BINARY
                    .into_iter()
                    .filter(|function| function.accepts(from) && gives(function) == dtype)
                    .collect();
                Node::Binary(
                    self.random.pick(&functions),
                    self.value(from, depth),
                    self.value(from, depth),
                )
            }
        };
        self.push(node)
    }

    fn leaf(&mut self, dtype: DType) -> NodeId {
        let bits = Value::of(dtype, self.random.between(-4.0, 9.0)).to_bits(dtype);
        let source = match self.random.below(10) {
            0 => self.push(Node::Const(dtype, bits)),
            1 if self.map.scalars.len() < 4 => {
                self.map.scalars.push(bits);
                self.push(Node::Scalar(dtype, self.map.scalars.len() - 1))
            }
            2 => {
                let axis = self.random.below(self.map.shape.len());
                self.push(Node::Index(I32, axis))
            }
            3 => self.random.below(self.map.expr.nodes.len()),
            _ => self.random.below(self.map.inputs.len()),
        };
        if self.map.types()[source] == dtype {
            source
        } else {
            self.push(Node::Cast(dtype, source))
        }
    }
}
