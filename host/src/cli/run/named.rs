//! `registry-host run KERNEL.wgsl NAME=INPUT...`.

use std::path::Path;

use serde_json::Value;

use super::input::Input;
use super::literal::Literal;
use super::output::Outputs;
use super::{Run, kernel, print};
use crate::cli::Context;
use crate::cli::failure::{Failure, Outcome};
use crate::wgsl::Space;
use crate::{CustomKernel, DType, Error, KernelBindings, KernelValue, Result, Tensor};

/// The name and the rest, if `text` is `NAME=INPUT`.
pub(super) fn split(text: &str) -> Option<(&str, &str)> {
    let is_in_name = |character: char| character.is_alphanumeric() || "_.".contains(character);
    text.split_once('=')
        .filter(|(name, _)| name.chars().all(is_in_name) && !Input::names_a_file(text))
}

impl Run {
    pub(super) fn run_named(self, context: &mut Context) -> Outcome {
        let (mut bindings, mut names, mut inputs) = (KernelBindings::new(), Vec::new(), Vec::new());
        let mut variables: Vec<&str> = Vec::new();
        for text in &self.inputs {
            let unnamed = || {
                Failure::usage(format!(
                    "`{text}` has no name: give every input as NAME=INPUT, or none"
                ))
            };
            let (name, text) = split(text).ok_or_else(unnamed)?;
            let holds =
                |whole: &str, part: &str| format!("{part}.").starts_with(&format!("{whole}."));
            if let Some(other) = variables.iter().find(|it| holds(it, name) || holds(name, it)) {
                return Err(Failure::usage(format!("`{}` is given twice", name.max(other))));
            }
            variables.push(name);
            match written_out(name, text)? {
                Some(value) => bindings.set(name, value),
                None => {
                    // `--cast` is for floats, as it is for an op's mask.
                    inputs.push(Input::parse(text, self.cast, Some("mask?"))?);
                    names.push(name);
                }
            }
        }
        let source = kernel::read_source(self.op.as_ref())?;
        let kernel = self.with_settings(CustomKernel::wgsl(&source))?;
        // A mistake in the source is left for the device to report.
        let declared = registry_wgsl::interface(&source).unwrap_or_default().variables.into_iter();
        let is_given =
            |name: &String| variables.iter().any(|it| it.split('.').next() == Some(name));
        let results: Vec<String> = declared
            .filter(|it| it.space == Space::ReadWrite)
            .map(|it| it.name)
            .filter(is_given)
            .collect();
        let files = Outputs::create(&self.outputs, &inputs, Some(results.clone()))?;

        let dtypes: Vec<DType> = inputs.iter().filter_map(Input::dtype).collect();
        let (device, written) = self.on_best_device(context, &dtypes, |device| {
            let mut bindings = bindings.clone();
            for (name, input) in names.iter().zip(&mut inputs) {
                bindings.set(name, input.load(device)?);
            }
            let written = kernel.run_named(device, bindings)?;
            device.wait().map(|()| written)
        })?;
        let tensors: Vec<Tensor> = written.into_iter().map(|(_, tensor)| tensor).collect();
        files.write(&self.op, &tensors)?;
        Ok(print::results(context, &device, &tensors, &results, &self.outputs)?)
    }
}

/// The value of `text` if it is `zeros:DTYPE:SHAPE`, or numbers that name no dtype, which may be in a
/// JSON file. Those take the types that the kernel declares.
fn written_out(name: &str, text: &str) -> Result<Option<KernelValue>> {
    let wrong =
        |expected: &str| Error::argument(name, format!("expected {expected}, not {text:?}"));
    let of_text = |json: &str| {
        let numbers = r#"numbers in JSON, as in [1, 2] or {"dt": 0.1}"#;
        let parsed = serde_json::from_str(json).map_err(|why| wrong(&format!("JSON ({why})")))?;
        of_json(&parsed).map(Some).ok_or_else(|| wrong(numbers))
    };
    let path = Path::new(text);
    if path.is_file() && path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
        of_text(&kernel::read_source(path)?)
    } else if Input::names_a_file(text) {
        Ok(None)
    } else if let Some(rest) = text.strip_prefix("zeros:") {
        let (dtype, shape) = kernel::output(rest)
            .ok_or_else(|| wrong("a dtype and a shape, as in zeros:u32:256"))?;
        Ok(Some(KernelValue::Zeros(dtype, shape)))
    } else if text.trim_start().starts_with(['[', '{']) {
        of_text(text)
    } else if text.trim().parse::<f64>().is_ok() || ["true", "false"].contains(&text) {
        kernel::scalar(text)?
            .map(|number| Some(number.into()))
            .ok_or_else(|| wrong("a number that an f64 holds"))
    } else if Literal::looks_like(text) {
        Ok(None)
    } else {
        Err(wrong(
            "a file that exists, a decimal number, JSON such as [1, 2], or zeros:DTYPE:SHAPE",
        ))
    }
}

fn of_json(value: &Value) -> Option<KernelValue> {
    match value {
        Value::Bool(value) => Some((*value).into()),
        Value::Number(number) => {
            let whole = number.as_u64().map(Into::into).or(number.as_i64().map(Into::into));
            whole.or(number.as_f64().map(Into::into))
        }
        Value::Array(items) => {
            items.iter().map(of_json).collect::<Option<_>>().map(KernelValue::List)
        }
        Value::Object(members) => {
            let members = members.iter().map(|(name, value)| Some((name.clone(), of_json(value)?)));
            members.collect::<Option<_>>().map(KernelValue::Fields)
        }
        Value::Null | Value::String(_) => None,
    }
}
