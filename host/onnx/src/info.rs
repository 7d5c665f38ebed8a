//! What a model takes, gives and needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use registry_runtime::{Device, Result};
use serde::Serialize;

use crate::file::{self, Declared, ModelFile};
use crate::program::{Built, Constant, build, given_inputs};
use crate::survey::{self, Survey};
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
    /// The files of its external data, by their paths from the model's folder.
    pub external_files: BTreeSet<String>,
    /// Each node, input and output that the device can't run or hold, with the reason.
    pub unsupported: Vec<String>,
    /// How many nodes [`read`](Self::read) could not try on the device, as their shapes or their work
    /// depend on data, or follow from a node that can't run.
    pub untried_nodes: usize,
}

impl ModelInfo {
    /// Reads and checks a model's file, and asks `device` to compile its nodes for made-up inputs.
    /// It loads no large weight, and runs nothing on the device.
    pub fn read(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let file = &mut ModelFile::open(path.as_ref())?;
        let model = file.parse()?;
        let (mut info, _) = Self::examine(file, &model, device)?;
        info.try_nodes(file, &model, device).map(|()| info)
    }

    /// As [`read`](Self::read), for no device. Its `unsupported` has only what none can run.
    pub fn outline(path: impl AsRef<Path>) -> Result<Self> {
        let file = &mut ModelFile::open(path.as_ref())?;
        let model = file.parse()?;
        Self::examine(file, &model, &survey::recorder(true)?).map(|(info, _)| info)
    }

    /// Adds the nodes that `device` declines to compile.
    pub(crate) fn try_nodes(
        &mut self,
        file: &mut ModelFile<'_>,
        model: &file::Model,
        device: &Device,
    ) -> Result<()> {
        let findings =
            Survey::of_file(file, model, device)?.on_declared(given_inputs(&model.graph))?;
        self.untried_nodes = findings.untried;
        findings.add_to(&mut self.unsupported);
        Ok(())
    }

    /// The description, with what can't run on `device` whatever the inputs are.
    pub(crate) fn examine(
        file: &ModelFile<'_>,
        model: &file::Model,
        device: &Device,
    ) -> Result<(Self, Built)> {
        let mut built = build(model, device).map_err(|problem| file.error(problem))?;
        let (mut weight_bytes, mut external_files) = (0u64, BTreeSet::new());
        for constant in built.constants.values() {
            if let Constant::Weight(weight) = constant {
                weight_bytes = weight_bytes.saturating_add(file.measure(weight)?);
                external_files.extend(weight.external_file().cloned());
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
            external_files,
            unsupported: std::mem::take(&mut built.unsupported),
            untried_nodes: 0,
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
