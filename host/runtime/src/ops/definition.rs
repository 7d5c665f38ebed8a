//! What the table says about an op, and the checks that all ops share.

use registry_core::{Attr, DType};

use super::Call;
use crate::program::{Builder, Val};
use crate::tensor::layout::Shape;
use crate::{AttrValue, Attrs, Result};

/// An op of the library.
#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub(super) name: &'static str,
    pub(super) aliases: &'static [&'static str],
    pub(super) group: &'static str,
    pub(super) summary: &'static str,
    pub(super) inputs: &'static [&'static str],
    pub(super) attributes: &'static [Attribute],
    pub(super) types: Types,
    pub(super) offer: Offer,
    /// Typical operands and attributes, such as `4x8 i32:4 axis=0`.
    pub(super) sample: &'static str,
    pub(super) build: fn(&Call<'_>) -> Result<Vec<Val>>,
}

/// The dtypes that an op's data may have.
#[derive(Clone, Copy, Debug)]
pub(super) enum Types {
    Floats,
    Numbers,
    All,
}

/// How a backend gets the chance to run an op itself.
#[derive(Clone, Copy, Debug)]
pub(super) enum Offer {
    /// With the caller's inputs and attributes.
    AsCalled,
    /// The same, with the inputs broadcast to the output's shape.
    Broadcast,
    /// The op offers a normal form of itself, or is a view or a primitive already.
    Itself,
}

/// A named setting of an [`Op`].
#[derive(Clone, Copy, Debug)]
pub struct Attribute {
    pub(super) name: &'static str,
    pub(super) default: Option<&'static str>,
    pub(super) takes_tensor: bool,
}

impl Attribute {
    pub(super) const fn new(name: &'static str, default: &'static str) -> Self {
        Self { name, default: Some(default), takes_tensor: false }
    }

    pub(super) const fn bare(name: &'static str) -> Self {
        Self { name, default: None, takes_tensor: false }
    }

    pub(super) const fn or_tensor(self) -> Self {
        Self { takes_tensor: true, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its default, as the command line spells it. Without one, the op's summary says whether it
    /// can be left out.
    pub fn default(&self) -> Option<&'static str> {
        self.default
    }

    /// Whether it can be a 0-d tensor, so that a graph can change it between replays.
    pub fn takes_tensor(&self) -> bool {
        self.takes_tensor
    }
}

impl Op {
    /// What most ops share: one float input, no attributes.
    pub(super) const BASE: Self = Self {
        name: "",
        aliases: &[],
        group: "",
        summary: "",
        inputs: &["x"],
        attributes: &[],
        types: Types::Floats,
        offer: Offer::AsCalled,
        sample: "8x64",
        build: |call| Ok(call.inputs.to_vec()),
    };

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Other names for it.
    pub fn aliases(&self) -> &'static [&'static str] {
        self.aliases
    }

    /// The section of the op reference that it is in.
    pub fn group(&self) -> &'static str {
        self.group
    }

    /// What it computes, in Markdown.
    pub fn summary(&self) -> &'static str {
        self.summary
    }

    /// The names of its inputs. One that ends in `?` is optional, and in `...` repeats.
    pub fn inputs(&self) -> &'static [&'static str] {
        self.inputs
    }

    /// Its attributes.
    pub fn attributes(&self) -> &'static [Attribute] {
        self.attributes
    }

    /// The dtypes that its data may have.
    pub fn dtypes(&self) -> Vec<DType> {
        DType::ALL.iter().copied().filter(|&dtype| self.types.allow(dtype)).collect()
    }

    /// Typical operands and attributes for data of `dtype`.
    pub(crate) fn sample(&self, dtype: DType) -> (Vec<(DType, Shape)>, Attrs) {
        let (mut operands, mut attrs) = (Vec::new(), Attrs::new());
        for word in self.sample.split_whitespace() {
            if let Some((name, value)) = word.split_once('=') {
                attrs = attrs.with(name, AttrValue::parse(&value.replace('T', dtype.name())));
            } else {
                let (own, shape) = word.split_once(':').unwrap_or(("", word));
                let shape = shape.split('x').filter_map(|extent| extent.parse().ok()).collect();
                operands.push((DType::from_name(own).unwrap_or(dtype), shape));
            }
        }
        (operands, attrs)
    }

    /// Checks a call and adds its steps. `operands` are the inputs, then the tensors of `attrs`.
    pub(crate) fn lower(
        &self,
        b: &Builder<'_>,
        operands: &[Val],
        attrs: &Attrs,
    ) -> Result<Vec<Val>> {
        let given = operands.len() - attrs.tensors().count();
        self.check_count(b, given)?;
        let mut resolved: Vec<(&'static str, Attr)> = Vec::new();
        for (name, value) in attrs.resolve(given) {
            let attribute = self.attribute(b, name)?;
            if let Attr::Input(position) = value {
                if !attribute.takes_tensor {
                    return Err(b.argument_error(format!("`{name}` can't be a tensor")));
                }
                if operands[position].rank() != 0 {
                    let shape = operands[position].shape();
                    return Err(
                        b.shape_error(format!("`{name}` must be a 0-d tensor, not {shape:?}"))
                    );
                }
            }
            resolved.push((attribute.name, value));
        }
        for Attribute { name, default, .. } in self.attributes {
            if let Some(default) =
                default.filter(|_| resolved.iter().all(|(known, _)| known != name))
            {
                resolved.push((name, crate::attrs::parse(default)));
            }
        }
        let call =
            Call { builder: b, op: self, operands, inputs: &operands[..given], attrs: resolved };
        // The decomposition also gives the outputs' shapes. If the backend then takes the op, its
        // steps are dropped as unused.
        let outputs = (self.build)(&call)?;
        Ok(self.offer_whole(&call, &outputs)?.unwrap_or(outputs))
    }

    fn offer_whole(&self, call: &Call<'_>, outputs: &[Val]) -> Result<Option<Vec<Val>>> {
        let is_view = |output: &Val| call.operands.iter().any(|input| input.value == output.value);
        let inputs = match self.offer {
            Offer::Itself => return Ok(None),
            _ if outputs.iter().any(is_view) => return Ok(None),
            Offer::AsCalled => call.operands.to_vec(),
            Offer::Broadcast => {
                let broadcast = |input| call.broadcast(input, outputs[0].shape());
                call.operands.iter().map(broadcast).collect::<Result<_>>()?
            }
        };
        let rank = inputs.first().map_or(0, Val::rank);
        let mut attrs = Vec::new();
        for (name, value) in &call.attrs {
            attrs.push((
                *name,
                match *name {
                    "axis" => Attr::Int(call.axis(rank)? as i64),
                    "axes" => {
                        Attr::Ints(call.axes(rank)?.iter().map(|&axis| axis as i64).collect())
                    }
                    _ => value.clone(),
                },
            ));
        }
        let outputs: Vec<_> = outputs.iter().map(|output| (output.dtype, output.shape())).collect();
        call.offer(self.name, &inputs, attrs, &outputs)
    }

    fn check_count(&self, b: &Builder<'_>, given: usize) -> Result<()> {
        let fewest = self.inputs.iter().filter(|name| !name.ends_with('?')).count();
        let repeats = self.inputs.iter().any(|name| name.ends_with("..."));
        if given >= fewest && (repeats || given <= self.inputs.len()) {
            return Ok(());
        }
        Err(b.argument_error(format!(
            "it takes the inputs ({}), but was given {given}",
            self.inputs.join(", ")
        )))
    }

    fn attribute(&self, b: &Builder<'_>, name: &str) -> Result<&'static Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name).ok_or_else(|| {
            let known: Vec<&str> = self.attributes.iter().map(Attribute::name).collect();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            b.argument_error(format!("unknown attribute `{name}`; it has {known}"))
        })
    }
}

impl Types {
    pub(super) fn allow(self, dtype: DType) -> bool {
        match self {
            Self::Floats => dtype.is_float(),
            Self::Numbers => dtype != DType::Bool,
            Self::All => true,
        }
    }
}
