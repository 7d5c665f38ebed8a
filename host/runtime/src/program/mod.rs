//! From ops to dispatches. A single op and a whole graph take the same path:
//!
//! 1. [`Builder`] adds each op's decomposition, or the backend's claim of it, to a [`Program`].
//! 2. `fuse` folds elementwise steps into the steps that read them.
//! 3. `schedule` gives each value a buffer, in place or reused where it can.
//! 4. [`Plan`] holds the prepared kernels, and queues them each time it runs.

mod body;
mod builder;
mod cache;
mod fuse;
mod plan;
mod schedule;
mod term;
mod val;

use std::collections::BTreeMap;
use std::sync::Arc;

use body::Body;
pub use builder::Builder;
pub use cache::{KernelCache, PlanCache};
pub use plan::{Outputs, Plan};
use registry_core::ext::Slot;
use registry_core::{Attr, DType, OpSpec, OperandSpec, Primitive};
pub use term::{Number, Term, Terms};
pub use val::Val;

use crate::tensor::layout::{Layout, Shape};

/// A position in [`Program::values`].
pub type ValueId = usize;

/// Steps over immutable values. A value is a buffer's contents: an input, the output of one step,
/// or empty.
#[derive(Default)]
pub struct Program {
    values: Vec<Slot>,
    /// The values that the caller supplies, in order.
    inputs: Vec<ValueId>,
    steps: Vec<Step>,
}

#[derive(Clone)]
struct Step {
    work: Work,
    inputs: Vec<Val>,
    outputs: Vec<Output>,
    scalars: Vec<u64>,
}

#[derive(Clone)]
enum Work {
    Primitive(Primitive),
    Named(Named),
}

/// An op that the backend runs by name.
#[derive(Clone, Default)]
pub struct Named {
    pub name: String,
    pub attrs: BTreeMap<String, Attr>,
    pub attachment: Option<Arc<[u8]>>,
    /// Whether the backend says what the outputs are, so that the op spec lists none.
    pub finds_outputs: bool,
}

#[derive(Clone)]
struct Output {
    value: ValueId,
    shape: Shape,
    /// The input that it starts as a copy of, or takes the buffer of if nothing else needs that.
    in_place: Option<usize>,
}

impl Program {
    /// Adds a buffer of `len` elements that the caller supplies, and views it.
    pub fn input(&mut self, dtype: DType, len: usize, layout: Layout) -> Val {
        self.inputs.push(self.values.len());
        self.values.push(Slot::new(dtype, len));
        Val { value: self.values.len() - 1, dtype, layout }
    }

    fn fresh(&mut self, dtype: DType, shape: &[usize]) -> Val {
        let layout = Layout::contiguous(shape);
        self.values.push(Slot::new(dtype, layout.len()));
        Val { value: self.values.len() - 1, dtype, layout }
    }

    /// A step that copies `source`, and the copy.
    fn copy_step(&mut self, source: &Val) -> (Step, Val) {
        let copy = self.fresh(source.dtype, source.shape());
        let body = Body::identity(source);
        (body.into_step(|expr| Primitive::Map { expr }, &copy), copy)
    }

    fn fills(&self, val: &Val) -> bool {
        val.layout.fills(self.values[val.value].len)
    }

    fn input_spec(&self, val: &Val) -> OperandSpec {
        let mut spec = OperandSpec::contiguous(val.dtype, val.shape());
        // One spelling for each layout, so that equal views share a kernel.
        if !val.layout.is_contiguous() {
            spec.strides = val.layout.strides.to_vec();
        }
        spec.offset = val.layout.offset;
        spec.buffer_len = self.values[val.value].len;
        spec
    }

    fn spec(&self, step: &Step) -> OpSpec {
        let inputs = step.inputs.iter().map(|input| self.input_spec(input)).collect();
        let outputs = step.outputs.iter().map(|output| {
            let mut spec = OperandSpec::contiguous(self.values[output.value].dtype, &output.shape);
            spec.in_place = output.in_place;
            spec
        });
        match &step.work {
            Work::Primitive(primitive) => {
                let mut spec = OpSpec::new(primitive.name(), inputs, outputs.collect());
                spec.primitive = Some(primitive.clone());
                spec
            }
            Work::Named(named) => named.spec(inputs, outputs.collect()),
        }
    }

    /// The step as `prepare` is asked for it.
    fn request(&self, step: &Step) -> OpSpec {
        let mut spec = self.spec(step);
        if matches!(&step.work, Work::Named(named) if named.finds_outputs) {
            spec.outputs.clear();
        }
        spec
    }
}

impl Named {
    fn spec(&self, inputs: Vec<OperandSpec>, outputs: Vec<OperandSpec>) -> OpSpec {
        let mut spec = OpSpec::new(&self.name, inputs, outputs);
        spec.attrs.clone_from(&self.attrs);
        spec.attachment.clone_from(&self.attachment);
        spec
    }
}

impl Output {
    fn of(val: &Val, in_place: Option<usize>) -> Self {
        Self { value: val.value, shape: val.layout.shape.clone(), in_place }
    }
}
