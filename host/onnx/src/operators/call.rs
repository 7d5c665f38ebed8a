//! One node with its inputs, as an expansion sees it.

use std::cell::RefCell;

use registry_core::DType;
use registry_runtime::{Device, Tensor};

use super::tensors::{axis_of, length, widened};
use super::{Node, Outputs, narrowed};
use crate::ElementType;
use crate::file::{Attribute, Graph};
use crate::stop::{Result, Stop, invalid, unsupported};
use crate::value::{Value, held};

/// The most steps of a recurrence that are unrolled into a graph. The host drives a longer one.
const MOST_UNROLLED: usize = 256;

/// A walk through a model that runs nothing, to find the nodes that a device declines.
pub(crate) struct Trial<'a> {
    /// That device. The nodes are recorded on another.
    pub device: &'a Device,
    /// The label of each node that has been refused, with the reason.
    pub refusals: RefCell<Vec<(String, String)>>,
}

pub(crate) struct Call<'a> {
    pub node: &'a Node,
    pub inputs: Vec<Option<Value>>,
    pub device: &'a Device,
    /// Whether it runs at once, and can read data. Otherwise it is being recorded.
    pub is_driven: bool,
    pub trial: Option<&'a Trial<'a>>,
    /// Evaluates the subgraph at a position on its inputs.
    pub subgraphs: &'a dyn Fn(usize, Vec<Value>) -> Outputs,
}

/// Inputs.
impl Call<'_> {
    pub fn device(&self) -> &Device {
        self.device
    }

    pub fn has(&self, dtype: DType) -> bool {
        self.device().require(dtype).is_ok()
    }

    /// The device that it would run on, even in a trial.
    pub fn runner(&self) -> &Device {
        self.trial.map_or(self.device, |trial| trial.device)
    }

    /// Whether the data that it reads may be made up, and so must not decide how long it takes.
    pub fn is_imagined(&self) -> bool {
        self.is_driven && self.trial.is_some()
    }

    /// Refuses a node that could be recorded all the same. A trial notes that, and goes on.
    pub fn refuse(&self, reason: &str) -> Result<()> {
        let Some(trial) = self.trial else { return unsupported(reason) };
        trial.refusals.borrow_mut().push((self.node.label.clone(), reason.to_owned()));
        Ok(())
    }

    pub fn optional(&self, input: usize) -> Option<&Value> {
        self.inputs.get(input)?.as_ref()
    }

    pub fn value(&self, input: usize) -> Result<&Value> {
        self.optional(input).ok_or_else(|| Stop::Invalid(format!("input {input} is missing")))
    }

    /// The inputs from this one on.
    pub fn values(&self, from: usize) -> Result<Vec<Value>> {
        (from..self.inputs.len()).map(|input| self.value(input).cloned()).collect()
    }

    pub fn element(&self, input: usize) -> Result<ElementType> {
        self.value(input).map(|value| value.element)
    }

    pub fn shape(&self, input: usize) -> Result<&[usize]> {
        self.value(input).map(Value::shape)
    }

    pub fn tensor(&self, input: usize) -> Result<Tensor> {
        self.value(input)?.tensor(self.device())
    }

    /// All the inputs, of which there is at least one.
    pub fn tensors(&self) -> Result<Vec<Tensor>> {
        (0..self.inputs.len().max(1)).map(|input| self.tensor(input)).collect()
    }

    pub fn maybe(&self, input: usize) -> Result<Option<Tensor>> {
        self.optional(input).map(|value| value.tensor(self.device())).transpose()
    }

    /// An input, as `f32` if it is of a half type.
    pub fn wide(&self, input: usize) -> Result<Tensor> {
        widened(self.tensor(input)?)
    }

    pub fn maybe_wide(&self, input: usize) -> Result<Option<Tensor>> {
        self.maybe(input)?.map(widened).transpose()
    }

    /// Asks that the host drive this node, so that it can read data.
    pub fn driven(&self) -> Result<()> {
        self.is_driven.then_some(()).ok_or(Stop::Dynamic)
    }

    /// Asks that the host drive a recurrence that is too long to unroll.
    pub fn unrolled(&self, steps: usize) -> Result<()> {
        let can_drive = self.is_driven && self.trial.is_none();
        (steps <= MOST_UNROLLED || can_drive).then_some(()).ok_or(Stop::Dynamic)
    }

    /// An input whose values the expansion needs.
    fn readable(&self, input: usize) -> Result<&Value> {
        let value = self.value(input)?;
        if value.is_constant() { Ok(value) } else { self.driven().map(|()| value) }
    }

    pub fn integers(&self, input: usize) -> Result<Vec<i64>> {
        self.readable(input)?.integers()
    }

    pub fn numbers(&self, input: usize) -> Result<Vec<f64>> {
        self.readable(input)?.floats()
    }

    pub fn integer(&self, input: usize) -> Result<i64> {
        only(input, &self.integers(input)?)
    }

    pub fn number(&self, input: usize) -> Result<f64> {
        only(input, &self.numbers(input)?)
    }

    pub fn maybe_integer(&self, input: usize) -> Result<Option<i64>> {
        self.optional(input).map(|_| self.integer(input)).transpose()
    }

    /// Integers that are an input in newer opsets, and an attribute in older ones.
    pub fn list(&self, input: usize, name: &str) -> Result<Option<Vec<i64>>> {
        match self.optional(input) {
            Some(_) => self.integers(input).map(Some),
            None => self.ints(name),
        }
    }
}

fn only<T: Copy>(input: usize, values: &[T]) -> Result<T> {
    match values {
        &[value] => Ok(value),
        _ => invalid(format!("input {input} must be one number, not {}", values.len())),
    }
}

/// `value`, which is that of the attribute or input `name`, unless it was left out.
pub(super) fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Stop::Invalid(format!("`{name}` is missing")))
}

/// Attributes.
impl<'a> Call<'a> {
    fn attribute<T>(
        &self,
        name: &str,
        read: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || Stop::Invalid(format!("the attribute `{name}` is of the wrong kind"));
        self.node.attributes.get(name).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    pub fn maybe_int(&self, name: &str) -> Result<Option<i64>> {
        self.attribute(name, |it| if let Attribute::Int(value) = it { Some(*value) } else { None })
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.maybe_int(name)?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// A count of at least 1, which is required unless it has a default.
    pub fn positive(&self, name: &str, default: Option<i64>) -> Result<usize> {
        match required(self.maybe_int(name)?.or(default), name)? {
            value @ 1.. => length(value),
            value => invalid(format!("`{name}` must be positive, not {value}")),
        }
    }

    /// The attribute `axis`, as a position among the axes of the first input.
    pub fn axis(&self, default: i64) -> Result<usize> {
        axis_of(self.int("axis", default)?, self.shape(0)?.len())
    }

    pub fn maybe_float(&self, name: &str) -> Result<Option<f64>> {
        self.attribute(name, |it| {
            if let Attribute::Float(value) = it { Some(f64::from(*value)) } else { None }
        })
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.maybe_float(name)?.unwrap_or(default.into()))
    }

    pub fn text(&self, name: &str, default: &'a str) -> Result<&'a str> {
        let text =
            self.attribute(
                name,
                |it| if let Attribute::Text(text) = it { Some(&**text) } else { None },
            );
        Ok(text?.unwrap_or(default))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        self.attribute(name, |it| {
            if let Attribute::Ints(list) = it { Some(list.to_vec()) } else { None }
        })
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f64>>> {
        let wide = |list: &[f32]| list.iter().copied().map(f64::from).collect();
        self.attribute(
            name,
            |it| if let Attribute::Floats(list) = it { Some(wide(list)) } else { None },
        )
    }

    pub fn texts(&self, name: &str) -> Result<Option<&'a [String]>> {
        self.attribute(
            name,
            |it| if let Attribute::Texts(list) = it { Some(&**list) } else { None },
        )
    }

    /// An attribute that names an element type, or `default` if it is absent or 0.
    pub fn element_attribute(&self, name: &str, default: ElementType) -> Result<ElementType> {
        Ok(self.maybe_int(name)?.filter(|&code| code != 0).map_or(default, ElementType::from_code))
    }

    pub fn graph(&self, name: &str) -> Result<&'a Graph> {
        required(
            self.attribute(name, |it| {
                if let Attribute::Graph(graph) = it { Some(&**graph) } else { None }
            })?,
            name,
        )
    }

    /// The outputs of the subgraph in the attribute `name`.
    pub fn subgraph(&self, name: &str, inputs: Vec<Value>) -> Outputs {
        (self.subgraphs)(*required(self.node.bodies.get(name), name)?, inputs)
    }
}

/// Outputs.
impl Call<'_> {
    pub fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(Option::is_some)
    }

    pub fn held(&self, element: ElementType) -> Result<DType> {
        held(element, self.device())
    }

    /// `result` as a value of `element`, rounded or wrapped to that type.
    pub fn typed(&self, element: ElementType, result: Tensor) -> Result<Value> {
        let dtype = self.held(element)?;
        let result = if result.dtype() == dtype { result } else { result.cast(dtype)? };
        match self.node.operator.stays_in_range {
            true => Ok(Value::device(element, result)),
            false => narrowed(element, result),
        }
    }

    /// `result` as a value of the first input's type.
    pub fn like(&self, result: Tensor) -> Result<Value> {
        self.typed(self.element(0)?, result)
    }

    /// The only output, which has the first input's type.
    pub fn give(&self, result: Tensor) -> Outputs {
        Ok(vec![self.like(result)?])
    }

    pub fn give_as(&self, element: ElementType, result: Tensor) -> Outputs {
        Ok(vec![self.typed(element, result)?])
    }
}
