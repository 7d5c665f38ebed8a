//! From source text to a validated module that has one entry point and no overrides.

use naga::compact::{KeepUnused, compact};
use naga::valid::{
    Capabilities, FunctionInfo, ModuleInfo, ValidationError, ValidationFlags, Validator,
};
use naga::{AddressSpace, EntryPoint, GlobalVariable, Handle, Module, ResourceBinding};
use naga::{Expression, MathFunction, Span};
use registry_core::wgsl::Interface;

use crate::guard::{Measured, Parsed};
use crate::rewrite::{self, axes};
use crate::specialise::{choose_entry, specialise};
use crate::{Error, Setup, Size, stack};

const LACKING: &str = "the kernel uses a feature that this device lacks";

/// One compute entry point, valid on the device and within the [`limits`](crate::limits).
pub struct Shader<'a> {
    pub(crate) source: &'a str,
    entry_span: Span,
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
    with_setup(source, &Setup::of_entry(entry), capabilities, emit)
}

/// As [`with_shader`], with the overrides and bindings of `setup`.
pub fn with_setup<T: Send>(
    source: &str,
    setup: &Setup,
    capabilities: Capabilities,
    emit: impl FnOnce(Shader<'_>) -> T + Send,
) -> Result<T, Error> {
    parse(source, |source, parsed| Shader::new(source, parsed, setup, capabilities).map(emit))
}

/// What a source declares. It must be valid on a device that has every feature.
pub fn interface(source: &str) -> Result<Interface, Error> {
    parse(source, |source, mut parsed| {
        parsed.normalise(source)?;
        let info = parsed.validate(source, Capabilities::all())?;
        Ok(crate::interface::describe(source, &parsed.module, &info))
    })
}

/// As [`with_shader`], but leaves the module unvalidated. This is for a generated source that goes
/// to a consumer which validates it anyway.
pub fn with_module<T: Send>(
    source: &str,
    emit: impl FnOnce(Module) -> T + Send,
) -> Result<T, Error> {
    parse(source, |_, parsed| Ok(emit(parsed.module)))
}

fn parse<T: Send>(
    source: &str,
    then: impl FnOnce(&str, Parsed) -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let measured = Measured::new(source)?;
    if let Some(amended) = measured.amended() {
        return parse(&amended, then);
    }
    stack::run(source.len(), measured.depth, || then(source, measured.parse()?))
}

impl Parsed {
    /// The rewrites without which naga can't validate the module.
    fn normalise(&mut self, source: &str) -> Result<(), Error> {
        crate::size::check_types(source, &self.module)?;
        rewrite::flatten_else_chains(&mut self.module);
        rewrite::return_after_endless_loops(&mut self.module);
        rewrite::make_lanes_unsigned(&mut self.module);
        rewrite::name_shared_variables(source, &mut self.module)
    }

    fn entry_span(&self, name: &str) -> Span {
        self.entry_spans.get(name).copied().unwrap_or_default()
    }

    /// Why the one entry point, which is valid on some device, isn't on this one.
    fn lacking(&self, source: &str, mut error: Error) -> Error {
        let entry = &self.module.entry_points[0];
        let functions = self.module.functions.iter().map(|(_, it)| it).chain([&entry.function]);
        let mut expressions =
            functions.flat_map(|it| it.expressions.iter().map(move |(at, own)| (it, at, own)));
        // naga gives the exponent the float's width.
        let frexp = expressions
            .find(|(.., it)| matches!(it, Expression::Math { fun: MathFunction::Frexp, .. }));
        if let Some((function, at, _)) = frexp.filter(|_| error.message.contains("SHADER_INT16")) {
            let message = "`frexp` of f16 isn't supported: convert to f32 first";
            return Error::at(source, function.expressions.get_span(at), message);
        }
        error.message = format!("{LACKING}: {}", error.message);
        error.or_at(source, self.entry_span(&entry.name))
    }

    fn validate(&mut self, source: &str, capabilities: Capabilities) -> Result<ModuleInfo, Error> {
        let mut validator = Validator::new(ValidationFlags::all(), capabilities);
        let info = axes::with_one_axis(&mut self.module, |module| validator.validate(module));
        info.map_err(|error| {
            let entry = match error.as_inner() {
                ValidationError::EntryPoint { name, .. } => self.entry_span(name),
                _ => Span::UNDEFINED,
            };
            Error::of_validation(source, &error).or_at(source, entry)
        })
    }
}

impl<'a> Shader<'a> {
    fn new(
        source: &'a str,
        mut parsed: Parsed,
        setup: &Setup,
        capabilities: Capabilities,
    ) -> Result<Self, Error> {
        if let Some(span) = parsed.enables_subgroups
            && !capabilities.contains(Capabilities::SUBGROUP)
        {
            return Err(Error::at(source, span, format!("{LACKING}: subgroups")));
        }
        parsed.normalise(source)?;
        let places = |module: &Module| {
            module.global_variables.iter().map(|(_, it)| (it.space, it.binding)).collect()
        };
        let mut declared = places(&parsed.module);

        let is_plain = parsed.module.entry_points.len() == 1
            && parsed.module.overrides.is_empty()
            && setup.overrides.is_empty()
            && setup.bindings.is_none();
        let info = match is_plain.then(|| parsed.validate(source, capabilities)) {
            Some(Ok(info)) => choose_entry(&parsed.module, setup).map(|_| info)?,
            // Only what the entry point uses has to suit the device.
            _ => {
                let info = parsed.validate(source, Capabilities::all())?;
                if let Some(chosen) = specialise(source, &parsed.module, &info, setup)? {
                    parsed.module = chosen;
                }
                compact(&mut parsed.module, KeepUnused::No);
                if let Some(bindings) = &setup.bindings {
                    rewrite::rebind(&mut parsed.module, bindings)?;
                    compact(&mut parsed.module, KeepUnused::No);
                    declared = places(&parsed.module);
                }
                parsed
                    .validate(source, capabilities)
                    .map_err(|error| parsed.lacking(source, error))?
            }
        };
        let entry_span = parsed.entry_span(&parsed.module.entry_points[0].name);
        let size =
            Size::of(source, &parsed.module, &info).map_err(|it| it.or_at(source, entry_span))?;
        Ok(Self { source, entry_span, module: parsed.module, info, declared, size })
    }

    /// Where the entry point is named.
    pub fn entry_span(&self) -> Span {
        self.entry_span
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

    /// An error at the line where `span` starts, or else at that of the entry point.
    pub fn error(&self, span: Span, message: impl Into<String>) -> Error {
        Error::at(self.source, span, message).or_at(self.source, self.entry_span)
    }
}
