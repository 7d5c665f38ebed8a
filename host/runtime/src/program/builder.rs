//! Adds steps to a program. Empty tensors end here: no step reads or writes one.

use std::cell::RefCell;
use std::ops::Deref;

use registry_core::expr::Node;
use registry_core::{
    Attr, DType, DeviceError, MAX_INPUTS, MAX_RANK, OperandSpec, Place, Primitive, Reducer,
    UpdateMode,
};

use super::{Body, Named, Output, Program, Step, Term, Terms, Val, Work};
use crate::tensor::layout::{Layout, Shape, element_count};
use crate::{Device, Error, Result};

/// Builds one op's steps. It derefs to [`Terms`], for the expressions of those steps.
pub struct Builder<'a> {
    device: &'a Device,
    /// The op that errors name.
    op: &'a str,
    program: RefCell<Program>,
    terms: Terms,
}

impl Deref for Builder<'_> {
    type Target = Terms;

    fn deref(&self) -> &Terms {
        &self.terms
    }
}

impl<'a> Builder<'a> {
    pub fn new(device: &'a Device, op: &'a str, program: Program) -> Self {
        Self { device, op, program: RefCell::new(program), terms: Terms::default() }
    }

    pub fn finish(self) -> Program {
        self.program.into_inner()
    }

    pub fn shape_error(&self, problem: impl Into<String>) -> Error {
        Error::shape(self.op, problem)
    }

    pub fn dtype_error(&self, problem: impl Into<String>) -> Error {
        Error::dtype(self.op, problem)
    }

    pub fn argument_error(&self, problem: impl Into<String>) -> Error {
        Error::argument(self.op, problem)
    }

    /// The number of elements in a shape that a step runs over.
    pub fn count(&self, shape: &[usize]) -> Result<usize> {
        let count = element_count(shape).filter(|_| shape.len() <= MAX_RANK);
        count.ok_or_else(|| self.shape_error(format!("the shape {shape:?} is too large")))
    }

    fn fresh(&self, dtype: DType, shape: &[usize]) -> Result<Val> {
        self.device.require(dtype)?;
        self.count(shape)?;
        Ok(self.program.borrow_mut().fresh(dtype, shape))
    }

    fn push(&self, step: Step) {
        self.program.borrow_mut().steps.push(step);
    }

    pub fn broadcast(&self, val: &Val, shape: &[usize]) -> Result<Val> {
        let mismatch =
            || self.shape_error(format!("{:?} doesn't broadcast to {shape:?}", val.shape()));
        Ok(val.with(val.layout.broadcast(shape).ok_or_else(mismatch)?))
    }

    /// `term` over `shape`, with its axes taken in `order`.
    fn body(&self, term: Term<'_>, shape: &[usize], order: &[usize]) -> Result<Body> {
        let arena = self.terms.0.borrow();
        let (mut body, mut error) = (Body::default(), None);
        let root = body.graft(&arena.nodes, &arena.scalars, term.id, |body, node| match node {
            Node::Input(load) => {
                let val = self.broadcast(&arena.loads[load], shape);
                val.map(|val| body.load(val.permute(order)))
                    .map_err(|failed| error = Some(failed))
                    .ok()
            }
            Node::Index(dtype, axis) => {
                let moved = order.iter().position(|&old| old == axis)?;
                Some(body.push(Node::Index(dtype, moved)))
            }
            _ => None,
        });
        body.end_at(root);
        if body.inputs.len() > MAX_INPUTS {
            return Err(self.argument_error(format!("one step reads at most {MAX_INPUTS} tensors")));
        }
        error.map_or(Ok(body), Err)
    }

    /// A new tensor of `term`'s values.
    pub fn store(&self, dtype: DType, shape: &[usize], term: Term<'_>) -> Result<Val> {
        let output = self.fresh(dtype, shape)?;
        let body = self.body(term.cast(dtype), shape, &(0..shape.len()).collect::<Vec<_>>())?;
        if !output.is_empty() {
            self.push(body.into_step(|expr| Primitive::Map { expr }, &output));
        }
        Ok(output)
    }

    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Val> {
        self.store(dtype, shape, self.constant(dtype, 0.0))
    }

    pub fn copy(&self, val: &Val) -> Result<Val> {
        self.store(val.dtype, val.shape(), self.raw(val))
    }

    pub fn cast(&self, val: &Val, to: DType) -> Result<Val> {
        if val.dtype == to { Ok(val.clone()) } else { self.store(to, val.shape(), self.raw(val)) }
    }

    /// `val`, contiguous from the start of its buffer.
    pub fn packed(&self, val: &Val) -> Result<Val> {
        if val.layout.offset == 0 && val.layout.is_contiguous() {
            Ok(val.clone())
        } else {
            self.copy(val)
        }
    }

    /// `val` in a shape with as many elements, copied only if its strides can't express that.
    pub fn reshape(&self, val: &Val, shape: &[usize]) -> Result<Val> {
        self.count(shape)?;
        match val.layout.reshape(shape) {
            Some(layout) => Ok(val.with(layout)),
            None => Ok(self.copy(val)?.with(Layout::contiguous(shape))),
        }
    }

    /// Combines `term` over `shape` along `axes`, which stay in the result with length 1.
    ///
    /// `term` loads at least one tensor.
    pub fn reduce(
        &self,
        reducer: Reducer,
        dtype: DType,
        shape: &[usize],
        axes: &[usize],
        term: Term<'_>,
    ) -> Result<Val> {
        let (mut order, along): (Vec<usize>, Vec<usize>) =
            (0..shape.len()).partition(|axis| !axes.contains(axis));
        let kept: Shape = order.iter().map(|&axis| shape[axis]).collect();
        let mut result_shape = Shape::from_slice(shape);
        along.iter().for_each(|&axis| result_shape[axis] = 1);
        if along.iter().any(|&axis| shape[axis] == 0) {
            return match reducer {
                Reducer::Sum => self.zeros(dtype, &result_shape),
                Reducer::Product => self.store(dtype, &result_shape, self.constant(dtype, 1.0)),
                Reducer::Max | Reducer::Min => Err(self.shape_error(format!(
                    "an empty axis of {shape:?} has no greatest or least element"
                ))),
            };
        }
        if self.count(shape)? == 0 {
            return self.zeros(dtype, &result_shape);
        }
        if along.is_empty() {
            return self.store(dtype, &result_shape, term);
        }
        order.extend(&along);
        let term = if term.dtype == DType::Bool { term.cast(DType::U32) } else { term };
        let output = self.fresh(dtype, &kept)?;
        let reduce = |expr| Primitive::Reduce { expr, reducer, axes: along.len() };
        self.push(self.body(term, shape, &order)?.into_step(reduce, &output));
        Ok(output.with(Layout::contiguous(&result_shape)))
    }

    /// [`reduce`](Self::reduce) to a sum in `term`'s own dtype.
    pub fn sum(&self, shape: &[usize], axes: &[usize], term: Term<'_>) -> Result<Val> {
        self.reduce(Reducer::Sum, term.dtype, shape, axes, term)
    }

    /// [`reduce`](Self::reduce) to a maximum in `term`'s own dtype.
    pub fn greatest(&self, shape: &[usize], axes: &[usize], term: Term<'_>) -> Result<Val> {
        self.reduce(Reducer::Max, term.dtype, shape, axes, term)
    }

    /// Picks along `axis` by one-dimensional `indices`.
    pub fn gather(&self, data: &Val, indices: &Val, axis: usize) -> Result<Val> {
        let mut shape = Shape::from_slice(data.shape());
        shape[axis] = indices.len();
        self.check_indexable(data, indices, axis)?;
        let output = self.fresh(data.dtype, &shape)?;
        if !output.is_empty() {
            self.primitive(
                Primitive::Gather { axis },
                vec![data.clone(), indices.clone()],
                Output::of(&output, None),
            );
        }
        Ok(output)
    }

    /// `target` with `values` written to it. `positions` are the indices or the dynamic starts.
    pub fn update(
        &self,
        mode: UpdateMode,
        place: Place,
        target: &Val,
        values: &Val,
        positions: &[Val],
    ) -> Result<Val> {
        if let (Place::Indices { axis }, [indices]) = (&place, positions) {
            self.check_indexable(target, indices, *axis)?;
        }
        if values.is_empty() {
            return Ok(target.clone());
        }
        let output = self.fresh(target.dtype, target.shape())?;
        let inputs = [target, values].into_iter().chain(positions).cloned().collect();
        self.primitive(Primitive::Update { mode, place }, inputs, Output::of(&output, Some(0)));
        Ok(output)
    }

    /// `target` with `values` in the box that begins at `start`, which lies within it.
    pub fn paste(&self, target: &Val, values: &Val, start: Vec<usize>) -> Result<Val> {
        self.update(
            UpdateMode::Set,
            Place::Region { start, dynamic: Vec::new() },
            target,
            values,
            &[],
        )
    }

    fn check_indexable(&self, data: &Val, indices: &Val, axis: usize) -> Result<()> {
        if data.shape()[axis] == 0 && !indices.is_empty() {
            let problem = format!(
                "axis {axis} of {:?} is empty, so every index is out of range",
                data.shape()
            );
            return Err(self.shape_error(problem));
        }
        Ok(())
    }

    fn primitive(&self, primitive: Primitive, inputs: Vec<Val>, output: Output) {
        self.push(Step {
            work: Work::Primitive(primitive),
            inputs,
            outputs: vec![output],
            scalars: Vec::new(),
        });
    }

    /// Offers an op to the backend by name, and gives its outputs if the backend takes it.
    pub fn offer(
        &self,
        name: &str,
        inputs: &[Val],
        attrs: Vec<(&str, Attr)>,
        outputs: &[(DType, &[usize])],
    ) -> Result<Option<Vec<Val>>> {
        if inputs.iter().any(Val::is_empty) || outputs.iter().any(|(_, shape)| shape.contains(&0)) {
            return Ok(None);
        }
        let attrs = attrs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let named = Named { name: name.to_owned(), attrs, ..Named::default() };
        let outputs: Vec<_> = outputs.iter().map(|&(dtype, shape)| (dtype, shape, None)).collect();
        match self.named(named, inputs.to_vec(), &outputs, Vec::new()) {
            Err(Error::Device { error: DeviceError::Unsupported(_), .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// [`offer`](Self::offer) for an op with one output.
    pub fn offer_one(
        &self,
        name: &str,
        inputs: &[Val],
        attrs: Vec<(&str, Attr)>,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Option<Val>> {
        Ok(self
            .offer(name, inputs, attrs, &[(dtype, shape)])?
            .and_then(|mut outputs| outputs.pop()))
    }

    /// Adds an op that the backend must run by name. Each output may start as one of the inputs.
    pub fn named(
        &self,
        named: Named,
        inputs: Vec<Val>,
        outputs: &[(DType, &[usize], Option<usize>)],
        scalars: Vec<u64>,
    ) -> Result<Vec<Val>> {
        let vals: Vec<Val> = outputs
            .iter()
            .map(|&(dtype, shape, _)| self.fresh(dtype, shape))
            .collect::<Result<_>>()?;
        let outputs =
            vals.iter().zip(outputs).map(|(val, output)| Output::of(val, output.2)).collect();
        let step = Step { work: Work::Named(named), inputs, outputs, scalars };
        let spec = self.program.borrow().request(&step);
        self.device.kernels().prepare(self.device, &spec)?;
        self.push(step);
        Ok(vals)
    }

    /// What the backend says the outputs of an op are.
    pub fn outputs_of(&self, named: &Named, inputs: &[Val]) -> Result<Vec<OperandSpec>> {
        let inputs = inputs.iter().map(|input| self.program.borrow().input_spec(input)).collect();
        Ok(self
            .device
            .kernels()
            .prepare(self.device, &named.spec(inputs, Vec::new()))?
            .outputs
            .clone())
    }

    /// Whether the backend has taken an op of this name.
    pub fn has_claimed(&self, name: &str) -> bool {
        let is_it = |step: &Step| matches!(&step.work, Work::Named(named) if named.name == name);
        self.program.borrow().steps.iter().any(is_it)
    }
}
