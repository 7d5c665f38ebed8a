//! Expressions as programs that run a block of elements at a time.
//!
//! Each step is one vector loop over registers, which are blocks small enough to stay in the first
//! cache level together. So the cost of interpreting is shared by about a thousand elements.

mod compile;
mod machine;

pub use machine::{Machine, Tile};
use registry_core::{DType, Faults};
use smallvec::SmallVec;

use crate::layout::{Axis, View};
use crate::loops::Loop;

/// A register's number.
type Register = usize;

pub struct Program {
    /// What varies with an element's place. They are the first operands of every [`Axis`].
    sources: Vec<Source>,
    uniforms: Vec<Uniform>,
    /// Steps that depend on uniforms alone, and so run once.
    setup: Vec<Step>,
    steps: Vec<Step>,
    result: Register,
    registers: usize,
    /// The size of the widest dtype.
    width: usize,
    /// The type of the result.
    pub dtype: DType,
    /// The most elements in a tile.
    pub block: usize,
    /// Roughly how many simple operations an element takes.
    pub cost: usize,
    /// How many run-time scalars it reads.
    pub scalars: usize,
}

struct Source {
    kind: SourceKind,
    size: usize,
    register: Register,
}

#[derive(Clone, Copy)]
enum SourceKind {
    Input(usize),
    /// The index along this axis.
    Index(usize),
}

struct Uniform {
    value: UniformValue,
    size: usize,
    register: Register,
}

#[derive(Clone, Copy)]
enum UniformValue {
    Bits(u64),
    Scalar(usize),
}

#[derive(Clone, Copy)]
enum Step {
    /// Arguments that the loop doesn't take repeat one that it does.
    Apply {
        function: Loop,
        args: [Register; 3],
        out: Register,
    },
    Require {
        faults: Faults,
        test: Register,
    },
}

impl Program {
    /// How many operands an [`Axis`] has before the output.
    pub fn sources(&self) -> usize {
        self.sources.len()
    }

    /// One axis of the sources, and of an output that moves by `output_step` along it. An index is
    /// an operand like any other, whose offset is its value.
    pub fn axis(&self, inputs: &[View<'_>], axis: usize, len: usize, output_step: isize) -> Axis {
        let mut steps = SmallVec::new();
        for source in &self.sources {
            steps.push(match source.kind {
                SourceKind::Input(input) => inputs[input].step(axis),
                SourceKind::Index(along) => isize::from(along == axis),
            });
        }
        steps.push(output_step);
        Axis { len, steps }
    }

    /// Whether an input is contiguous along `across` but scattered along `along`.
    pub fn is_transposed(&self, along: &Axis, across: &Axis) -> bool {
        self.sources.iter().enumerate().any(|(at, source)| {
            matches!(source.kind, SourceKind::Input(_))
                && across.steps[at].unsigned_abs() == source.size
                && along.steps[at].unsigned_abs() > source.size
        })
    }
}
