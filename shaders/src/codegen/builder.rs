//! Assembles a kernel's source together with the arguments of its launch.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use registry_core::DeviceError;

use super::library;
use crate::recorder::Recorder;
use crate::{Binding, Launch, ParamSpace, Resource, ScalarParam, Source, Target, TensorMap};

/// Invocations in a workgroup, unless a kernel asks for another number.
pub(crate) const THREADS: u64 = 256;

/// The [work](Launch::work) of reading or writing one element.
pub(crate) const ELEMENT_WORK: u64 = 16;

/// Adds a formatted line to the body of `main`.
macro_rules! emit {
    ($builder:expr, $($format:tt)*) => { $builder.line(format_args!($($format)*)) };
}
pub(crate) use emit;

/// Every parameter block starts with these. The library's `opaque` reads `zero`.
const FIXED_PARAMS: [&str; 4] = ["first_group", "end_group", "grid_width", "zero"];

/// What shows that a source needs a directive, and the directive.
const DIRECTIVES: [(&str, &str); 3] = [
    ("f64", "enable wgpu_f64;\n"),
    ("coop_mat", "enable f16, wgpu_cooperative_matrix;\n"),
    ("array<f16>", "enable f16;\n"),
];

/// A kernel in the making.
///
/// The body sees `group`, the number of its workgroup, `thread`, its place in that, and `p`, the
/// parameters. It may call any function under `wgsl/library`. Whatever varies with a size must go
/// through [`param`](Self::param), so that the source stays the same.
pub(crate) struct Builder<'a> {
    pub target: &'a Target,
    /// Invocations in a workgroup.
    pub threads: u64,
    /// Whether `main` begins with `await_inputs`. A kernel that clears this makes the call itself.
    pub awaits: bool,
    label: &'static str,
    declarations: String,
    body: String,
    locals: usize,
    param_names: Vec<String>,
    params: Vec<u32>,
    scalars: Vec<ScalarParam>,
    bindings: Vec<Binding>,
    writable: Vec<bool>,
    tensor_maps: Vec<TensorMap>,
}

impl<'a> Builder<'a> {
    pub fn new(label: &'static str, target: &'a Target) -> Self {
        Self {
            target,
            threads: THREADS,
            awaits: target.chains_launches,
            label,
            declarations: String::with_capacity(1024),
            body: String::with_capacity(2048),
            locals: 0,
            param_names: FIXED_PARAMS.map(|name| format!("p.{name}")).into(),
            params: vec![0; FIXED_PARAMS.len()],
            scalars: Vec::new(),
            bindings: Vec::new(),
            writable: Vec::new(),
            tensor_maps: Vec::new(),
        }
    }

    /// The expression for a `u32` parameter that holds the low word of `value`. A name keeps the
    /// value that it was first given.
    pub fn param(&mut self, name: impl Display, value: u64) -> String {
        let name = format!("p.{name}");
        if !self.param_names.contains(&name) {
            self.param_names.push(name.clone());
            self.params.push(value as u32);
        }
        name
    }

    /// As `param`, for both words: a `vec2<u32>`, low word first.
    pub fn wide_param(&mut self, name: impl Display, value: u64) -> String {
        let low = self.param(format_args!("{name}_low"), value);
        let high = self.param(format_args!("{name}_high"), value >> 32);
        format!("vec2({low}, {high})")
    }

    /// The expression for one word of a run-time scalar.
    pub fn scalar(&mut self, scalar: usize, high: bool) -> String {
        let word = self.params.len();
        let name = self.param(format_args!("scalar{scalar}_{}", u8::from(high)), 0);
        if self.params.len() > word {
            self.scalars.push(ScalarParam { scalar, high, word });
        }
        name
    }

    /// Declares the next storage binding as `name: array<element>`.
    pub fn bind(&mut self, name: &str, element: &str, window: Binding, writable: bool) {
        let mode = if writable { "read_write" } else { "read" };
        let slot = self.bindings.len();
        self.declare(format_args!(
            "@group(0) @binding({slot}) var<storage, {mode}> {name}: array<{element}>;"
        ));
        self.bindings.push(window);
        self.writable.push(writable);
    }

    /// Declares the uniform `name`, which holds a tensor map.
    pub fn bind_map(&mut self, name: &str, map: TensorMap) {
        let slot = TensorMap::FIRST_BINDING as usize + self.tensor_maps.len();
        self.declare(format_args!(
            "@group(0) @binding({slot}) var<uniform> {name}: array<vec4<u32>, 8>;"
        ));
        self.tensor_maps.push(map);
    }

    /// Binds the fault flag, so that the kernel can call `raise(bits)`.
    pub fn bind_faults(&mut self) {
        let slot = self.bindings.len();
        self.declare(format_args!(
            "@group(0) @binding({slot}) var<storage, read_write> faults: atomic<u32>;\n\
             fn raise(bits: u32) {{ atomicOr(&faults, bits); }}"
        ));
        self.bindings.push(Binding { resource: Resource::Faults, offset: 0, size: 4 });
        self.writable.push(true);
    }

    /// Adds text at module scope.
    pub fn declare(&mut self, text: impl Display) {
        let _ = writeln!(self.declarations, "{text}");
    }

    pub fn line(&mut self, text: fmt::Arguments<'_>) {
        let _ = writeln!(self.body, "    {text}");
    }

    /// Evaluates an expression here, and returns the name of the result.
    pub fn local(&mut self, expression: impl Display) -> String {
        let name = format!("t{}", self.locals);
        self.locals += 1;
        emit!(self, "let {name} = {expression};");
        name
    }

    /// Records `groups` workgroups that each do about `group_work`, in as many launches as the
    /// device's limits on a grid and on [work](Target::max_work) need.
    pub fn launch(
        mut self,
        recorder: &mut Recorder<'_>,
        groups: u64,
        group_work: u64,
    ) -> Result<(), DeviceError> {
        if self.bindings.len() > self.target.max_bindings as usize {
            return Err(DeviceError::Unsupported(format!(
                "{} needs {} storage bindings, and the device has {}",
                self.label,
                self.bindings.len(),
                self.target.max_bindings
            )));
        }
        // A uniform block is a whole number of 16-byte rows.
        while !self.params.len().is_multiple_of(4) {
            let word = self.params.len();
            self.param(format_args!("padding{word}"), 0);
        }
        let source = Arc::new(self.source());
        let [max_width, max_height, _] = self.target.max_workgroups.map(u64::from);
        let affordable = (self.target.max_work / group_work.max(1)).max(1);
        // Equal shares leave no short last launch that would idle most of the device.
        let share = groups.div_ceil(groups.div_ceil(affordable).max(1));
        let mut first = 0;
        while first < groups {
            let count = (groups - first).min(share).min(max_width * max_height);
            let height = count.div_ceil(max_width);
            let width = count.div_ceil(height);
            let mut params = self.params.clone();
            params[..3].copy_from_slice(&[first, first + count, width].map(|word| word as u32));
            recorder.list.launches.push(Launch {
                source: Arc::clone(&source),
                bindings: self.bindings.clone(),
                tensor_maps: self.tensor_maps.clone(),
                params,
                scalars: self.scalars.clone(),
                workgroups: [width as u32, height as u32, 1],
                work: count.saturating_mul(group_work),
            });
            first += count;
        }
        Ok(())
    }

    fn source(&self) -> Source {
        let mut wgsl = String::with_capacity(self.declarations.len() + self.body.len() + 4096);
        wgsl.push_str("struct Params {\n");
        for name in &self.param_names {
            wgsl.extend(["    ", &name["p.".len()..], ": u32,\n"]);
        }
        wgsl.push_str("}\n");
        let params = if self.params.len() * 4 <= self.target.immediate_bytes as usize {
            wgsl.push_str("var<immediate> p: Params;\n");
            ParamSpace::Immediate
        } else {
            let slot = self.bindings.len();
            let _ = writeln!(wgsl, "@group(0) @binding({slot}) var<uniform> p: Params;");
            ParamSpace::Uniform
        };
        wgsl.push_str(&self.declarations);
        let _ = write!(
            wgsl,
            "@compute @workgroup_size({})
fn main(@builtin(workgroup_id) grid: vec3<u32>, @builtin(local_invocation_index) thread: u32) {{
    {}
    let group = p.first_group + grid.y * p.grid_width + grid.x;
    if group >= p.end_group {{ return; }}
{}}}
",
            self.threads,
            if self.awaits { "await_inputs();" } else { "" },
            self.body
        );
        library::link(&mut wgsl, self.target);
        for (sign, directive) in DIRECTIVES {
            if wgsl.contains(sign) {
                wgsl.insert_str(0, directive);
            }
        }
        Source { label: self.label.into(), wgsl, writable: self.writable.clone(), params }
    }
}
