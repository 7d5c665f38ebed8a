//! `registry-host run MODEL.onnx`.

use std::collections::BTreeSet;

use super::input::Input;
use super::output::Outputs;
use super::{Run, print};
use crate::cli::Context;
use crate::cli::failure::{Failure, Outcome};
use crate::{Device, Model, ModelInfo, Result, Tensor, files};

impl Run {
    pub(super) fn run_model(self, context: &mut Context) -> Outcome {
        if !self.attrs.is_empty() || self.attachment.is_some() {
            return Err(Failure::usage("a model takes no --attr or --attachment"));
        }
        // The names are the same on every device, and a mistake in them shows before weights load.
        let info = ModelInfo::outline(&self.op)?;
        let (names, mut inputs) = self.named_inputs(&info)?;
        let results: Vec<String> = info.outputs.iter().map(|output| output.name.clone()).collect();
        let files = Outputs::create(&self.outputs, &inputs, Some(results.clone()))?;
        let wants_results = !self.outputs.is_empty() || !(self.explain || self.profile.is_some());
        let options = self.model.options(&context.registry, &self.device, self.op.as_ref())?;

        let (device, (outputs, explanation, profile)) =
            self.on_best_device(context, &[], |device: &Device| {
                let model = Model::open_with(&self.op, device, &options)?;
                let load = |(name, input): (&String, &mut Input)| {
                    input.load_for(model.input(name)?.element, &model)
                };
                let tensors =
                    names.iter().zip(&mut inputs).map(load).collect::<Result<Vec<_>>>()?;
                let given: Vec<(&str, &Tensor)> =
                    names.iter().map(String::as_str).zip(&tensors).collect();
                let outputs = wants_results.then(|| model.run(&given)).transpose()?;
                let explanation = self.explain.then(|| model.explain(&given)).transpose()?;
                let profile = self.profile.as_ref().map(|_| model.profile(&given)).transpose()?;
                Ok((outputs, explanation, profile))
            })?;

        let outputs: Option<Vec<Tensor>> =
            outputs.map(|all| all.into_iter().map(|(_, it)| it).collect());
        if let Some(outputs) = &outputs {
            files.write(&self.op, outputs)?;
        }
        if let Some((path, profile)) = self.profile.as_ref().zip(profile.as_ref()) {
            files::save_bytes(path, profile.chrome_trace().as_bytes())?;
        }
        match outputs {
            Some(outputs) if explanation.is_none() && profile.is_none() => {
                print::results(context, &device, &outputs, &results, &self.outputs)?;
            }
            _ => print::steps(context, explanation.as_ref(), profile.as_ref()),
        }
        Ok(())
    }

    /// Each `NAME=INPUT`. A bare `INPUT` is for the next of the model's inputs that has none.
    fn named_inputs(&self, info: &ModelInfo) -> Result<(Vec<String>, Vec<Input>), Failure> {
        let split = |text: &'_ str| -> Option<(String, String)> {
            let known = info
                .inputs
                .iter()
                .find_map(|it| Some((&*it.name, text.strip_prefix(&it.name)?.strip_prefix('=')?)));
            let mistaken = || text.split_once('=').filter(|_| !Input::names_a_file(text));
            known.or_else(mistaken).map(|(name, input)| (name.to_owned(), input.to_owned()))
        };
        let named: BTreeSet<String> =
            self.inputs.iter().filter_map(|text| Some(split(text)?.0)).collect();
        let mut unnamed = info.inputs.iter().filter(|input| !named.contains(&input.name));
        let one = |text: &String| {
            let next = || unnamed.next().map(|input| (input.name.clone(), text.clone()));
            let Some((name, text)) = split(text).or_else(next) else {
                return Err(Failure::usage(format!(
                    "the model has {} input(s), so `{text}` is one too many",
                    info.inputs.len()
                )));
            };
            // `--cast` is for floats, as it is for an op's mask.
            Ok((name, Input::parse(&text, self.cast, Some("mask?"))?))
        };
        self.inputs.iter().map(one).collect()
    }
}
