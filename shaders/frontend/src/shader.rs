//! From source text to a validated module that has one entry point and no overrides.

use std::borrow::Cow;

use naga::back::{PipelineConstants, pipeline_constants::process_overrides};
use naga::compact::{KeepUnused, compact};
use naga::valid::{Capabilities, FunctionInfo, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, EntryPoint, GlobalVariable, Handle, Module, ResourceBinding};
use naga::{ShaderStage, Span};

use crate::error::with_causes;
use crate::guard::{Measured, Parsed};
use crate::{Error, Size, rewrite, stack};

const LACKING: &str = "the kernel uses a feature that this device lacks";

/// One compute entry point, valid on the device and within the [`limits`](crate::limits).
pub struct Shader<'a> {
    source: &'a str,
    /// The module. It has no other entry point, and its overrides have become constants.
    pub module: Module,
    /// What naga's validator found out about it.
    pub info: ModuleInfo,
    /// The place of every variable at module scope, whether or not this entry point uses it.
    pub declared: Vec<(AddressSpace, Option<ResourceBinding>)>,
    /// How large it is with its calls inlined.
    pub size: Size,
}

/// Compiles the entry point named `entry`, or else the only one, and hands it to `emit`.
///
/// `emit` runs on a stack on which it may recurse over the shader, and so may a driver that it calls.
/// A panic in it becomes an error.
pub fn with_shader<T: Send>(
    source: &str,
    entry: Option<&str>,
    capabilities: Capabilities,
    emit: impl FnOnce(Shader<'_>) -> T + Send,
) -> Result<T, Error> {
    parse(source, |parsed| Shader::new(source, parsed, entry, capabilities).map(emit))
}

/// As [`with_shader`], but leaves the module unvalidated. This is for a generated source that goes
/// to a consumer which validates it anyway.
pub fn with_module<T: Send>(
    source: &str,
    emit: impl FnOnce(Module) -> T + Send,
) -> Result<T, Error> {
    parse(source, |parsed| Ok(emit(parsed.module)))
}

fn parse<T: Send>(
    source: &str,
    then: impl FnOnce(Parsed) -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let measured = Measured::new(source)?;
    stack::run(source.len(), measured.depth, || then(measured.parse()?))
}

impl<'a> Shader<'a> {
    fn new(
        source: &'a str,
        Parsed { mut module, enables_subgroups }: Parsed,
        entry: Option<&str>,
        capabilities: Capabilities,
    ) -> Result<Self, Error> {
        if let Some(span) = enables_subgroups
            && !capabilities.contains(Capabilities::SUBGROUP)
        {
            return Err(Error::at(source, span, format!("{LACKING}: subgroups")));
        }
        crate::size::check_types(source, &module)?;
        rewrite::flatten_else_chains(&mut module);
        let declared =
            module.global_variables.iter().map(|(_, it)| (it.space, it.binding)).collect();

        let validate = |module: &Module, capabilities| {
            let info = Validator::new(ValidationFlags::all(), capabilities).validate(module);
            info.map_err(|error| Error::of_validation(source, &error))
        };
        let is_plain = module.entry_points.len() == 1 && module.overrides.is_empty();
        let info = match is_plain.then(|| validate(&module, capabilities)) {
            Some(Ok(info)) => choose_entry(&module, entry).map(|_| info)?,
            // Only what the entry point uses has to suit the device.
            _ => {
                let info = validate(&module, Capabilities::all())?;
                if let Some(chosen) = specialise(source, &module, &info, entry)? {
                    module = chosen;
                }
                compact(&mut module, KeepUnused::No);
                validate(&module, capabilities).map_err(|mut error| {
                    error.message = format!("{LACKING}: {}", error.message);
                    error
                })?
            }
        };
        let size = Size::of(source, &module, &info)?;
        Ok(Self { source, module, info, declared, size })
    }

    /// The entry point.
    pub fn entry(&self) -> &EntryPoint {
        &self.module.entry_points[0]
    }

    /// What the validator found out about the entry point.
    pub fn entry_info(&self) -> &FunctionInfo {
        self.info.get_entry_point(0)
    }

    /// The module-scope variables that the entry point uses.
    pub fn used_globals(&self) -> impl Iterator<Item = (Handle<GlobalVariable>, &GlobalVariable)> {
        let globals = self.module.global_variables.iter();
        globals.filter(|(handle, _)| !self.entry_info()[*handle].is_empty())
    }

    /// The source that `span` covers.
    pub fn text(&self, span: Span) -> &'a str {
        span.to_range().and_then(|range| self.source.get(range)).unwrap_or_default()
    }

    /// An error at the line where `span` starts.
    pub fn error(&self, span: Span, message: impl Into<String>) -> Error {
        Error::at(self.source, span, message)
    }
}

/// The module with one entry point and its overrides evaluated, or `None` if it is so already.
fn specialise(
    source: &str,
    module: &Module,
    info: &ModuleInfo,
    entry: Option<&str>,
) -> Result<Option<Module>, Error> {
    let entry = Some((ShaderStage::Compute, choose_entry(module, entry)?));
    match process_overrides(module, info, entry, &PipelineConstants::default()) {
        Ok((Cow::Owned(module), _)) => Ok(Some(module)),
        Ok((Cow::Borrowed(_), _)) => Ok(None),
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

fn choose_entry<'m>(module: &'m Module, wanted: Option<&str>) -> Result<&'m str, Error> {
    let compute = module.entry_points.iter().filter(|entry| entry.stage == ShaderStage::Compute);
    let names: Vec<&str> = compute.map(|entry| entry.name.as_str()).collect();
    let listed = || names.join(", ");
    let chosen = match (wanted, names.as_slice()) {
        (_, []) => Err("the source has no `@compute` entry point".to_owned()),
        (None, [only]) => Ok(*only),
        (None, _) => Err(format!("say which entry point to run with `entry`: {}", listed())),
        (Some(wanted), _) => (names.iter().copied().find(|&name| name == wanted))
            .ok_or_else(|| format!("the source has no entry point `{wanted}`, only {}", listed())),
    };
    chosen.map_err(Error::of_caller)
}
