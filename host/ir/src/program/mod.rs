//! The lower level of the IR: steps that a backend can run, over strided views.
//!
//! 1. A [`Builder`] adds each op's decomposition, or the backend's claim of it, to a [`Program`].
//! 2. `fuse` folds elementwise steps into the steps that read them.
//! 3. `in_place` decides which steps overwrite their input, and adds the copies that this needs.
//! 4. `assign` gives each value a buffer, and the result is a [`Schedule`].

mod assign;
mod body;
mod builder;
mod encoding;
mod fuse;
mod in_place;
mod schedule;
mod term;
mod val;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use assign::Sharing;
use body::Body;
pub use builder::{Backend, Builder, Offer};
use encoding::ByEncoding;
use registry_core::ext::Slot;
use registry_core::{Attr, DType, OpSpec, OperandSpec, Primitive};
use rustc_hash::FxHashMap;
pub use schedule::{Dispatches, Schedule, StepSummary};
use smallvec::SmallVec;
pub use term::{Term, Terms};
pub use val::Val;

use crate::{Layout, Shape};

/// A position in [`Program::values`].
type ValueId = usize;

/// The ops that a step computes, each by the number of its first output in the module.
pub type Origins = SmallVec<[u32; 4]>;

/// Steps over immutable values. A value is the contents of a buffer: an input, the output of one
/// step, or empty.
#[derive(Default)]
pub struct Program {
    values: Vec<Slot>,
    /// The values that the caller supplies: the module's inputs, then the tables.
    inputs: Vec<ValueId>,
    /// Each table's words, and its position among the inputs.
    tables: FxHashMap<Vec<u32>, usize>,
    steps: Vec<Step>,
    /// Whether the backend claimed each offer that it has had.
    answers: ByEncoding<bool>,
    /// The values that [`Builder::store_shared`] has made, by what they hold.
    shared: ByEncoding<ValueId>,
    /// The inputs that are state, by position, each with its new value.
    pub state: Vec<(usize, Val)>,
    pub results: Vec<Val>,
}

#[derive(Clone)]
struct Step {
    work: Work,
    inputs: Vec<Val>,
    outputs: Vec<Output>,
    scalars: Vec<u64>,
    origins: Origins,
}

#[derive(Clone)]
enum Work {
    Primitive(Primitive),
    Named(Named),
}

/// An op that the backend runs by name.
#[derive(Clone, Debug, Default)]
pub struct Named {
    /// The name.
    pub name: String,
    /// Its attributes.
    pub attrs: BTreeMap<String, Attr>,
    /// A kernel's source, or a precompiled model.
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

    fn table(&mut self, words: Vec<u32>) -> Val {
        let (len, next) = (words.len(), self.inputs.len());
        let layout = Layout::contiguous(&[len]);
        match *self.tables.entry(words).or_insert(next) {
            position if position == next => self.input(DType::U32, len, layout),
            position => Val { value: self.inputs[position], dtype: DType::U32, layout },
        }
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

    /// Whether `val` is all of its value, in order.
    fn fills(&self, val: &Val) -> bool {
        val.layout.fills(self.values[val.value].len)
    }

    /// What the caller sees after a run: the new state, then the results.
    fn kept(&self) -> impl Iterator<Item = &Val> {
        self.state.iter().map(|(_, new)| new).chain(&self.results)
    }
}

impl Step {
    /// The step as a backend runs it, given the buffer that holds each value.
    fn spec(&self, buffer: impl Fn(ValueId) -> Slot) -> OpSpec {
        let inputs = self.inputs.iter().map(|input| {
            let mut spec = OperandSpec::contiguous(input.dtype.stored(), input.shape());
            // Each layout has one spelling, so that equal views share a kernel.
            if !input.layout.is_contiguous() {
                spec.strides.copy_from_slice(&input.layout.strides);
            }
            (spec.offset, spec.buffer_len) = (input.layout.offset, buffer(input.value).len);
            spec
        });
        let outputs = self.outputs.iter().map(|output| {
            let buffer = buffer(output.value);
            let mut spec = OperandSpec::contiguous(buffer.dtype.stored(), &output.shape);
            (spec.in_place, spec.buffer_len) = (output.in_place, buffer.len);
            spec
        });
        match &self.work {
            Work::Primitive(primitive) => {
                let mut spec = OpSpec::new(primitive.name(), inputs.collect(), outputs.collect());
                spec.primitive = Some(primitive.clone());
                spec
            }
            Work::Named(named) => named.spec(inputs.collect(), outputs.collect()),
        }
    }

    fn finds_outputs(&self) -> bool {
        matches!(&self.work, Work::Named(named) if named.finds_outputs)
    }

    /// The step's `spec` as the backend is asked to prepare it.
    fn request(&self, mut spec: OpSpec) -> OpSpec {
        if self.finds_outputs() {
            spec.outputs.clear();
        }
        spec
    }
}

impl Named {
    /// The op spec of a run on these operands.
    pub fn spec(&self, inputs: Vec<OperandSpec>, outputs: Vec<OperandSpec>) -> OpSpec {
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
