//! Short ways to write a module and a backend in a test.

use registry_core::{DType, DeviceError, OpSpec};

use crate::{Backend, Layout, Module, Op, Operand, Role, Value, parse_attribute};

pub trait Build {
    fn typed(&mut self, dtype: DType, shape: &[usize]) -> Value;

    fn constant(&mut self, shape: &[usize]) -> Value;

    /// The first output of `op`, with attributes as in `axis=0 keepdims=true`.
    fn call(&mut self, op: &str, operands: &[Operand], attrs: &str) -> Value;

    fn argument(&mut self, shape: &[usize]) -> Value {
        self.typed(DType::F32, shape)
    }

    fn apply(&mut self, op: &str, inputs: &[Value], attrs: &str) -> Value {
        self.call(op, &inputs.iter().map(|&input| input.into()).collect::<Vec<_>>(), attrs)
    }
}

impl Build for Module {
    fn typed(&mut self, dtype: DType, shape: &[usize]) -> Value {
        self.input(Role::Argument, dtype, Layout::contiguous(shape), shape.iter().product())
    }

    fn constant(&mut self, shape: &[usize]) -> Value {
        self.input(Role::Constant, DType::F32, Layout::contiguous(shape), shape.iter().product())
    }

    fn call(&mut self, op: &str, operands: &[Operand], attrs: &str) -> Value {
        let attrs = attrs.split_whitespace().filter_map(|word| word.split_once('='));
        let attrs = attrs.map(|(name, value)| (name, parse_attribute(value))).collect();
        self.op(Op::find(op).unwrap(), operands, attrs).unwrap()[0]
    }
}

/// The names of a module's nodes.
pub fn names(module: &Module) -> String {
    module.nodes.iter().map(|node| node.name()).collect::<Vec<_>>().join(" ")
}

pub struct Mock {
    pub dtypes: &'static [DType],
    pub claims: fn(&OpSpec) -> bool,
}

impl Mock {
    pub fn claiming(claims: fn(&OpSpec) -> bool) -> Self {
        Self { dtypes: DType::STORED, claims }
    }
}

impl Backend for Mock {
    fn has(&self, dtype: DType) -> bool {
        self.dtypes.contains(&dtype)
    }

    fn claim(&self, op: &OpSpec) -> Result<(), DeviceError> {
        if (self.claims)(op) { Ok(()) } else { Err(op.unclaimed()) }
    }
}
