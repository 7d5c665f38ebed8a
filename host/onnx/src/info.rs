//! What a model takes, gives and needs.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use registry_runtime::{Device, Result};
use serde::Serialize;

use crate::file::{Declared, ModelFile};
use crate::program::{Built, Constant, build, given_inputs};
use crate::{Dim, ElementType};

/// An input or an output of a model. It prints as its type, such as `i64[batch, 128]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ValueInfo {
    /// Its name.
    pub name: String,
    /// The type of its elements. It is named `undefined` for an output that doesn't declare one.
    #[serde(rename = "dtype")]
    pub element: ElementType,
    /// Its shape, unless the model leaves even the number of axes open.
    pub shape: Option<Vec<Dim>>,
}

/// A description of a model, and of what one device can't run of it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The inputs, in the model's order.
    pub inputs: Vec<ValueInfo>,
    /// The outputs, in the model's order.
    pub outputs: Vec<ValueInfo>,
    /// The version of each operator set, by domain. ONNX's own is `ai.onnx`.
    pub opsets: BTreeMap<String, i64>,
    /// How many nodes call each operator, with those of subgraphs and of inlined functions.
    pub operators: BTreeMap<String, usize>,
    /// The bytes of the weights.
    pub weight_bytes: u64,
    /// Each node, input and output that the device can't run or hold, with the reason.
    pub unsupported: Vec<String>,
}

impl ModelInfo {
    /// Reads and checks a model's file, without loading its weights.
    pub fn read(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        Self::examine(&mut ModelFile::open(path.as_ref())?, device).map(|(info, _)| info)
    }

    pub(crate) fn examine(file: &mut ModelFile<'_>, device: &Device) -> Result<(Self, Built)> {
        let model = file.parse()?;
        let mut built = build(&model, device).map_err(|problem| file.error(problem))?;
        let mut weight_bytes = 0u64;
        for constant in built.constants.values() {
            if let Constant::Weight(weight) = constant {
                weight_bytes = weight_bytes.saturating_add(file.measure(weight)?);
            }
        }
        let describe = |declared: &Declared| ValueInfo {
            name: declared.name.clone(),
            element: declared.element.unwrap_or(ElementType::from_code(0)),
            shape: declared.shape.clone(),
        };
        let named = |(domain, &version): (&String, &i64)| {
            (if domain.is_empty() { "ai.onnx".to_owned() } else { domain.clone() }, version)
        };
        let info = Self {
            inputs: given_inputs(&model.graph).map(describe).collect(),
            outputs: model.graph.outputs.iter().map(describe).collect(),
            opsets: model.opsets.iter().map(named).collect(),
            operators: std::mem::take(&mut built.operators),
            weight_bytes,
            unsupported: std::mem::take(&mut built.unsupported),
        };
        Ok((info, built))
    }
}

impl ValueInfo {
    /// Whether a tensor of this shape has the declared axes and fixed lengths.
    pub(crate) fn admits(&self, shape: &[usize]) -> bool {
        let fits = |(dim, length): (&Dim, &usize)| !matches!(dim, Dim::Fixed(it) if it != length);
        self.shape
            .as_ref()
            .is_none_or(|dims| dims.len() == shape.len() && dims.iter().zip(shape).all(fits))
    }
}

impl fmt::Display for ValueInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |dims: &Vec<Dim>| dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ");
        write!(f, "{}[{}]", self.element, self.shape.as_ref().map_or("...".to_owned(), join))
    }
}
