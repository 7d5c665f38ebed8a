//! Chooses a module's entry point, and evaluates its overrides.

use std::borrow::Cow;

use naga::back::PipelineConstants;
use naga::back::pipeline_constants::{PipelineConstantError, process_overrides};
use naga::valid::ModuleInfo;
use naga::{EntryPoint, Function, Module, Override, ShaderStage};
use registry_core::wgsl::choose_entry_point;

use crate::error::with_causes;
use crate::rewrite::axes::is_refused;
use crate::{Error, Setup};

/// The module with one entry point and its overrides evaluated, or `None` if it is so already.
pub fn specialise(
    source: &str,
    module: &Module,
    info: &ModuleInfo,
    setup: &Setup,
) -> Result<Option<Module>, Error> {
    let name = choose_entry(module, setup)?;
    let is_refused = |entry: &EntryPoint| entry.name == name && is_refused(entry, &module.types);
    let Some(at) = module.entry_points.iter().position(is_refused) else {
        return evaluate(source, module, info, setup);
    };
    // naga validates what it has evaluated. So the size and the function are evaluated apart.
    let (mut bare, mut sizeless) = (module.clone(), module.clone());
    bare.entry_points[at].function = Function::default();
    let entry = &mut sizeless.entry_points[at];
    (entry.workgroup_size, entry.workgroup_size_overrides) = ([1; 3], None);
    let [bare, sizeless] = [bare, sizeless].map(|it| evaluate(source, &it, info, setup));
    Ok(bare?.zip(sizeless?).map(|(bare, mut whole)| {
        whole.entry_points[0].workgroup_size = bare.entry_points[0].workgroup_size;
        whole
    }))
}

fn evaluate(
    source: &str,
    module: &Module,
    info: &ModuleInfo,
    setup: &Setup,
) -> Result<Option<Module>, Error> {
    let entry = Some((ShaderStage::Compute, choose_entry(module, setup)?));
    let mut constants = PipelineConstants::default();
    for (name, bits) in &setup.overrides {
        let found = module.overrides.iter().find(|(_, it)| it.name.as_ref() == Some(name));
        let unknown = || Error::of_caller(format!("the source has no override `{name}`"));
        // naga knows one that has an `@id` by that alone.
        let key = found.ok_or_else(unknown)?.1.id.map_or_else(|| name.clone(), |id| id.to_string());
        constants.insert(key, f64::from_bits(*bits));
    }
    match process_overrides(module, info, entry, &constants) {
        Ok((Cow::Owned(module), _)) => Ok(Some(module)),
        Ok((Cow::Borrowed(_), _)) => Ok(None),
        Err(PipelineConstantError::MissingValue(key)) => {
            let has_key = |it: &Override| {
                it.name.as_ref() == Some(&key) || it.id.is_some_and(|id| id.to_string() == key)
            };
            let found = module.overrides.iter().find(|(_, it)| has_key(it));
            let name = found.and_then(|(_, it)| it.name.as_ref()).unwrap_or(&key);
            let span = found.map(|(handle, _)| module.overrides.get_span(handle));
            let message = format!("the override `{name}` has no default: give it a value");
            Err(Error::at(source, span.unwrap_or_default(), message).blaming_the_caller())
        }
        Err(error) => {
            let message = format!("override: {}", with_causes(&error));
            let is_named = |name: &String| message.contains(&format!("'{name}'"));
            let mut overrides = module.overrides.iter();
            let blamed = overrides.find(|(_, it)| it.name.as_ref().is_some_and(is_named));
            let blamed = blamed.or(module.overrides.iter().next());
            let span = blamed.map(|(handle, _)| module.overrides.get_span(handle));
            Err(Error::at(source, span.unwrap_or_default(), message))
        }
    }
}

pub fn choose_entry<'m>(module: &'m Module, setup: &Setup) -> Result<&'m str, Error> {
    let compute = module.entry_points.iter().filter(|entry| entry.stage == ShaderStage::Compute);
    let names: Vec<&str> = compute.map(|entry| entry.name.as_str()).collect();
    let chosen = choose_entry_point(&names, setup.entry.as_deref());
    chosen.map(|at| names[at]).map_err(Error::of_caller)
}
