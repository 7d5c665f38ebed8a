//! Turns WGSL templates into a kernel.
//!
//! A template is plain WGSL that uses constants, parameters and accessors which its planner declares.
//! One of a kernel's templates defines `fn run(group: u32, thread: u32)`.
//!
//! A loop written `for (var i = 0u; i < COUNT; i++) {`, where `COUNT` is a literal or one of the
//! planner's constants, is unrolled here, so it can't `break` or `continue`. Left to a driver's
//! judgement it might stay a loop, and the arrays that it indexes would leave the registers.

use std::fmt::{Display, Write};

use registry_core::DeviceError;

use crate::Target;
use crate::codegen::{Builder, emit};
use crate::schedule::Schedule;

pub(super) struct Kernel<'a> {
    pub builder: Builder<'a>,
    constants: Vec<(String, u64)>,
}

impl<'a> Kernel<'a> {
    /// A kernel with the constant `THREADS`, and the functions of `quads.wgsl`.
    pub fn new(label: &'static str, threads: u64, target: &'a Target) -> Self {
        let mut kernel = Self { builder: Builder::new(label, target), constants: Vec::new() };
        kernel.builder.threads = threads;
        kernel.constant("THREADS", threads);
        kernel.include(include_str!("quads.wgsl"));
        kernel
    }

    pub fn constant(&mut self, name: impl Display, value: u64) {
        self.builder.declare(format_args!("const {name} = {value}u;"));
        self.constants.push((name.to_string(), value));
    }

    pub fn flag(&mut self, name: impl Display, value: bool) {
        self.builder.declare(format_args!("const {name} = {value};"));
    }

    /// Makes each value available as `p.name`.
    pub fn params<const N: usize>(&mut self, params: [(&str, u64); N]) {
        for (name, value) in params {
            self.builder.param(name, value);
        }
    }

    /// Adds a template. The constants that bound its loops must be declared first.
    pub fn include(&mut self, template: &str) {
        let is_code = |line: &&str| !line.is_empty() && !line.trim_start().starts_with("//");
        let lines: Vec<&str> = template.lines().filter(is_code).collect();
        let mut wgsl = String::with_capacity(2 * template.len());
        self.expand(&lines, &mut wgsl);
        self.builder.declare(wgsl);
    }

    fn expand(&self, mut lines: &[&str], wgsl: &mut String) {
        while let Some((&line, rest)) = lines.split_first() {
            lines = rest;
            let Some((counter, trips)) = self.fixed_loop(line) else {
                wgsl.extend([line.trim_start(), "\n"]);
                continue;
            };
            let indent = &line[..line.len() - line.trim_start().len()];
            let length = rest.iter().take_while(|line| line.strip_prefix(indent) != Some("}"));
            let (body, after) = rest.split_at(length.count());
            let mut expanded = String::new();
            self.expand(body, &mut expanded);
            for trip in 0..trips {
                let _ = write!(wgsl, "{{ const {counter} = {trip}u;\n{expanded}}}\n");
            }
            lines = after.get(1..).unwrap_or_default();
        }
    }

    /// The counter and trips of the loop that `line` opens, if they are known.
    fn fixed_loop<'t>(&self, line: &'t str) -> Option<(&'t str, u64)> {
        let (counter, rest) = line.trim_start().strip_prefix("for (var ")?.split_once(" = 0u; ")?;
        let (bound, step) = rest.strip_prefix(counter)?.strip_prefix(" < ")?.split_once("; ")?;
        let trips = match self.constants.iter().find(|(name, _)| name == bound) {
            Some(&(_, value)) => value,
            None => bound.strip_suffix('u')?.parse().ok()?,
        };
        (step.strip_prefix(counter) == Some("++) {")).then_some((counter, trips))
    }

    pub fn launch(mut self, schedule: &mut Schedule<'_>, groups: u64) -> Result<(), DeviceError> {
        if groups > u32::MAX.into() {
            return Err(DeviceError::Unsupported(format!("a grid of {groups} workgroups")));
        }
        emit!(self.builder, "run(group, thread);");
        self.builder.launch(schedule, groups)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(template: &str) -> String {
        let mut kernel = Kernel::new("test", 64, &Target::BASELINE);
        kernel.constant("PAIR", 2);
        let mut wgsl = String::new();
        kernel.expand(&template.lines().collect::<Vec<_>>(), &mut wgsl);
        wgsl.replace('\n', " ")
    }

    #[test]
    fn loops_of_known_length_are_unrolled() {
        let template = "for (var i = 0u; i < PAIR; i++) {
    for (var j = 0u; j < 1u; j++) {
        f(i, j);
    }
}
g();";
        let trip = |i| format!("{{ const i = {i}u; {{ const j = 0u; f(i, j); }} }}");
        assert_eq!(expanded(template), format!("{} {} g(); ", trip(0), trip(1)));
    }

    #[test]
    fn other_loops_stay() {
        for head in ["for (var i = 0u; i < p.n; i++) {", "for (var i = 0u; i < PAIR; i += 2u) {"] {
            assert_eq!(expanded(&format!("{head}\n}}")), format!("{head} }} "));
        }
    }
}
