//! Turns an expression into steps, and gives each value a register.

use registry_core::expr::{Binary, Expr, Node, Unary};
use registry_core::{DType, DeviceError};

use super::{Program, Register, Source, SourceKind, Step, Uniform, UniformValue};
use crate::loops::{self, Loop};

/// What the registers may fill of a first-level cache of 32 KiB.
const REGISTER_BYTES: usize = 24 << 10;
const SMALLEST_BLOCK: usize = 256;
const LARGEST_BLOCK: usize = 2048;

impl Program {
    pub fn new(expr: &Expr, inputs: &[DType]) -> Result<Self, DeviceError> {
        let types = expr.types(inputs)?;
        let mut builder = Builder::new(&types);
        let mut values = Vec::with_capacity(types.len());
        for (id, &node) in expr.nodes.iter().enumerate() {
            let value = builder.node(node, types[id], &types, &values);
            values.push(value.ok_or_else(|| DeviceError::Unsupported(format!("{node:?}")))?);
        }
        builder.program.result = values[types.len() - 1];
        Ok(builder.finish())
    }

    /// The program that gives its one input as another dtype, or as it is.
    pub fn cast(from: DType, to: DType) -> Result<Self, DeviceError> {
        Self::new(&Expr { nodes: vec![Node::Input(0), Node::Cast(to, 0)] }, &[from])
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Source,
    Uniform,
    /// Computed for each tile, so that its register is free after its last use.
    Temporary,
}

/// A program in which every value has a register of its own.
struct Builder {
    program: Program,
    roles: Vec<Role>,
}

impl Builder {
    fn new(types: &[DType]) -> Self {
        let program = Program {
            sources: Vec::new(),
            uniforms: Vec::new(),
            setup: Vec::new(),
            steps: Vec::new(),
            result: 0,
            registers: 0,
            // A cast between narrow types may pass through `f32`.
            width: types.iter().map(|dtype| dtype.size()).fold(4, usize::max),
            dtype: types[types.len() - 1],
            block: 0,
            cost: 1,
            scalars: 0,
        };
        Self { program, roles: Vec::new() }
    }

    fn node(
        &mut self,
        node: Node,
        dtype: DType,
        types: &[DType],
        values: &[Register],
    ) -> Option<Register> {
        self.program.cost += cost(node, dtype);
        let mut apply =
            |function, args: [usize; 3]| self.apply(function, args.map(|id| values[id]));
        Some(match node {
            Node::Unary(op, a) => apply(loops::unary(op, dtype)?, [a, a, a]),
            Node::Binary(op, a, b) => apply(loops::binary(op, types[a])?, [a, b, b]),
            Node::Fma(a, b, c) => apply(loops::fma(dtype)?, [a, b, c]),
            Node::Select(test, a, b) => apply(loops::select(dtype), [test, a, b]),
            Node::Input(input) => self.source(SourceKind::Input(input), dtype),
            Node::Index(_, axis) => self.source(SourceKind::Index(axis), dtype),
            Node::Const(_, bits) => self.uniform(UniformValue::Bits(bits), dtype),
            Node::Scalar(_, at) => {
                self.program.scalars = self.program.scalars.max(at.saturating_add(1));
                self.uniform(UniformValue::Scalar(at), dtype)
            }
            Node::Cast(to, a) => loops::cast(types[a], to)?
                .into_iter()
                .fold(values[a], |value, function| self.apply(function, [value; 3])),
            Node::Bitcast(_, a) => values[a],
            Node::Require(faults, test, a) => {
                self.program.steps.push(Step::Require { faults, test: values[test] });
                values[a]
            }
        })
    }

    fn value(&mut self, role: Role) -> Register {
        self.roles.push(role);
        self.roles.len() - 1
    }

    fn source(&mut self, kind: SourceKind, dtype: DType) -> Register {
        let register = self.value(Role::Source);
        self.program.sources.push(Source { kind, size: dtype.size(), register });
        register
    }

    fn uniform(&mut self, value: UniformValue, dtype: DType) -> Register {
        let register = self.value(Role::Uniform);
        self.program.uniforms.push(Uniform { value, size: dtype.size(), register });
        register
    }

    fn apply(&mut self, function: Loop, args: [Register; 3]) -> Register {
        let uniform = args.iter().all(|&arg| self.roles[arg] == Role::Uniform);
        let out = self.value(if uniform { Role::Uniform } else { Role::Temporary });
        let steps = if uniform { &mut self.program.setup } else { &mut self.program.steps };
        steps.push(Step::Apply { function, args, out });
        out
    }

    fn finish(self) -> Program {
        let (registers, count) = self.share_registers();
        let mut program = self.program;
        let rename = |register: &mut Register| *register = registers[*register];
        program.sources.iter_mut().for_each(|source| rename(&mut source.register));
        program.uniforms.iter_mut().for_each(|uniform| rename(&mut uniform.register));
        for step in program.setup.iter_mut().chain(&mut program.steps) {
            match step {
                Step::Apply { args, out, .. } => args.iter_mut().chain([out]).for_each(rename),
                Step::Require { test, .. } => rename(test),
            }
        }
        rename(&mut program.result);
        program.registers = count;
        let fits = REGISTER_BYTES / (count * program.width);
        program.block = 1 << fits.clamp(SMALLEST_BLOCK, LARGEST_BLOCK).ilog2();
        program
    }

    /// The register of each value, and how many there are. A step never writes one that it reads.
    fn share_registers(&self) -> (Vec<Register>, usize) {
        let steps = &self.program.steps;
        let mut last_use = vec![None; self.roles.len()];
        for (at, step) in steps.iter().enumerate() {
            step.reads().iter().for_each(|&value| last_use[value] = Some(at));
        }
        last_use[self.program.result] = None;

        let mut numbers = 0..;
        let mut fresh = || numbers.next().unwrap_or_default();
        let lasting = |role: &Role| if *role == Role::Temporary { 0 } else { fresh() };
        let mut registers: Vec<Register> = self.roles.iter().map(lasting).collect();
        let mut free = Vec::new();
        for (at, step) in steps.iter().enumerate() {
            if let Step::Apply { out, .. } = *step {
                registers[out] = free.pop().unwrap_or_else(&mut fresh);
            }
            for &value in step.reads() {
                let ends_here = last_use[value].take_if(|last| *last == at).is_some();
                if ends_here && self.roles[value] == Role::Temporary {
                    free.push(registers[value]);
                }
            }
        }
        (registers, numbers.start)
    }
}

impl Step {
    fn reads(&self) -> &[Register] {
        match self {
            Self::Apply { args, .. } => args,
            Self::Require { test, .. } => std::slice::from_ref(test),
        }
    }
}

fn cost(node: Node, dtype: DType) -> usize {
    use Unary::{Cos, Erf, Erfc, Exp, Expm1, Log, Log1p, Sin, Tanh};
    match node {
        Node::Unary(Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf | Erfc, _) => {
            if dtype == DType::F32 { 4 } else { 50 }
        }
        Node::Binary(Binary::Pow | Binary::Atan2, ..) => 50,
        Node::Binary(Binary::Div | Binary::Rem, ..) if dtype.is_int() => 20,
        Node::Input(_) | Node::Const(..) | Node::Scalar(..) | Node::Bitcast(..) => 0,
        _ => 1,
    }
}
