//! From source text to a validated module with one entry point and no overrides.

use std::borrow::Cow;

use naga::back::{PipelineConstants, pipeline_constants::process_overrides};
use naga::valid::{Capabilities, ModuleInfo, ShaderStages, SubgroupOperationSet};
use naga::valid::{ValidationFlags, Validator};
use naga::{EntryPoint, Module, ShaderStage, Span};

use crate::Error;

const MAX_SOURCE_BYTES: usize = 1 << 20;
/// The most operators in a statement, and the most `else`s in a source. naga recurses on each.
const MAX_CHAIN: usize = 4096;

pub struct Shader<'a> {
    source: &'a str,
    pub module: Module,
    pub info: ModuleInfo,
}

impl<'a> Shader<'a> {
    pub fn parse(source: &'a str, entry: Option<&str>) -> Result<Self, Error> {
        check_size(source)?;
        let module = naga::front::wgsl::parse_str(source).map_err(|error| {
            let labels = error.labels().map(|(_, label)| label);
            let mut parts = vec![error.message()];
            parts
                .extend(labels.chain(error.notes()).filter(|part| !error.message().contains(part)));
            let line = error.labels().find_map(|(span, _)| line(source, span));
            Error { line, message: parts.join(": ") }
        })?;
        // What has no translation is let through here, to be refused by name if it is used.
        let capabilities = Capabilities::all() - Capabilities::SHADER_INT16;
        let info = Validator::new(ValidationFlags::all(), capabilities)
            .subgroup_stages(ShaderStages::all())
            .subgroup_operations(SubgroupOperationSet::all())
            .validate(&module)
            .map_err(|error| Error {
                // The spans run from the function inwards.
                line: error.spans().filter_map(|(span, _)| line(source, *span)).last(),
                message: with_causes(error.as_inner()),
            })?;
        let entry = Some((ShaderStage::Compute, choose_entry(&module, entry)?));
        let resolved = process_overrides(&module, &info, entry, &PipelineConstants::default())
            .map_err(|error| {
                let unset = module.overrides.iter().find(|(_, value)| value.init.is_none());
                let span = unset.map(|(handle, _)| module.overrides.get_span(handle));
                let line = span.and_then(|span| line(source, span));
                Error { line, message: format!("override: {}", with_causes(&error)) }
            })?;
        Ok(match resolved {
            (Cow::Owned(module), Cow::Owned(info)) => Self { source, module, info },
            _ => Self { source, module, info },
        })
    }

    pub fn entry(&self) -> &EntryPoint {
        &self.module.entry_points[0]
    }

    pub fn error(&self, span: Span, message: impl Into<String>) -> Error {
        Error { line: line(self.source, span), message: message.into() }
    }
}

fn line(source: &str, span: Span) -> Option<u32> {
    let before = source.as_bytes().get(..span.to_range()?.start)?;
    Some(before.iter().filter(|&&byte| byte == b'\n').count() as u32 + 1)
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn choose_entry<'m>(module: &'m Module, wanted: Option<&str>) -> Result<&'m str, Error> {
    let compute = module.entry_points.iter().filter(|entry| entry.stage == ShaderStage::Compute);
    let names: Vec<&str> = compute.map(|entry| entry.name.as_str()).collect();
    let all = names.join(", ");
    match (wanted, names.as_slice()) {
        (_, []) => Err(Error::new("the source has no @compute entry point")),
        (None, [only]) => Ok(only),
        (None, _) => Err(Error::new(format!("name one of the entry points: {all}"))),
        (Some(wanted), _) => names.iter().copied().find(|&name| name == wanted).ok_or_else(|| {
            Error::new(format!("no @compute entry point is named `{wanted}`; the source has {all}"))
        }),
    }
}

/// Refuses what would overflow the stack in naga, which limits nesting but not chains.
fn check_size(source: &str) -> Result<(), Error> {
    if source.len() > MAX_SOURCE_BYTES {
        let bytes = source.len();
        return Err(Error::new(format!("the source has {bytes} bytes, over {MAX_SOURCE_BYTES}")));
    }
    let bytes = source.as_bytes();
    let (mut operators, mut elses, mut comments, mut previous) = (0, 0, 0, b';');
    let mut at = 0;
    while at < bytes.len() {
        let mut length = 1;
        match &bytes[at..] {
            [b'/', b'*', ..] => (comments, length) = (comments + 1, 2),
            [b'*', b'/', ..] if comments > 0 => (comments, length) = (comments - 1, 2),
            _ if comments > 0 => {}
            [b'/', b'/', ..] => {
                let breaks = ['\n', '\x0b', '\x0c', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
                length = source[at..].find(breaks).unwrap_or(bytes.len() - at);
            }
            rest if !rest[0].is_ascii_whitespace() => {
                match rest {
                    [b';', ..] => operators = 0,
                    [b'e', b'l', b's', b'e', ..] => elses += 1,
                    // Signs and decimal points, so that a long table of numbers passes.
                    [b'-', ..] if b",(".contains(&previous) => {}
                    [b'.', b'0'..=b'9', ..] => {}
                    _ => operators += usize::from(b"+-*/%&|^<>=.[".contains(&rest[0])),
                }
                previous = rest[0];
            }
            _ => {}
        }
        if operators.max(elses) > MAX_CHAIN {
            let what =
                if elses > MAX_CHAIN { "`else` branches" } else { "operators in a statement" };
            let line = line(source, Span::new(at as u32, at as u32 + 1));
            return Err(Error { line, message: format!("more than {MAX_CHAIN} {what}") });
        }
        at += length;
    }
    Ok(())
}
