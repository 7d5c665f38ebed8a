//! Runs a WGSL kernel on variables that are bound by name.
//!
//! The host works out what each variable gets. The backend is told the order of the tensors, and
//! moves the variables to match. Small uniforms travel together as the launch's scalars.

use registry_core::DeviceError;
use registry_core::wgsl::{EntryPoint, Extent, Interface, Space, VALUE_ALIGNMENT, Variable};
use registry_ir::{Kernel, Module, Start, Value, Values};

use super::contents::Contents;
use super::tensors::{check_tensor, unwrapped};
use super::{CustomKernel, KernelBindings, KernelValue, WGSL};
use crate::attrs::Attrs;
use crate::device::{Device, Key, Request};
use crate::scalars::Types;
use crate::tensor::Tensor;
use crate::{Error, Result};

/// Uniforms go with the launch while they fit in this, and are uploaded past that.
const MOST_SCALAR_BYTES: usize = 2048;

/// A launch whose first `written` operands are the tensors that its outputs start as.
struct NamedLaunch<'a> {
    kernel: &'a CustomKernel,
    attrs: Attrs,
    words: Vec<u64>,
    written: usize,
}

/// What the variables of an entry point get.
#[derive(Default)]
struct Operands<'a> {
    read: Vec<(&'a Variable, Tensor)>,
    /// Their tensors stay among the bindings.
    written: Vec<&'a Variable>,
    values: Vec<&'a str>,
    block: Vec<u8>,
}

fn mistake(problem: impl Into<String>) -> Error {
    Error::argument(WGSL, problem)
}

impl CustomKernel {
    /// Queues a WGSL kernel on variables that are bound by their names in the source, whatever their
    /// groups and numbers. It gives the `read_write` variables among them, in the source's order.
    ///
    /// Variables that the entry point doesn't use may be given or left out. Without
    /// [`invocations`](Self::invocations) or [`workgroups`](Self::workgroups), the kernel's arrays
    /// must have one length, and that is the number of invocations. Either way the grid is
    /// rounded up to whole workgroups.
    ///
    /// ```
    /// # use registry_host::{CustomKernel, KernelBindings};
    /// # let device = registry_host::Registry::new().open("cpu")?;
    /// let step = CustomKernel::wgsl(
    ///     "struct Params { dt: f32, speed: vec2f }
    ///      @group(0) @binding(0) var<uniform> params: Params;
    ///      @group(1) @binding(0) var<storage, read_write> places: array<vec2f>;
    ///      override width: u32;
    ///      @compute @workgroup_size(width)
    ///      fn main(@builtin(global_invocation_id) id: vec3u) {
    ///          if id.x < arrayLength(&places) { places[id.x] += params.dt * params.speed; }
    ///      }",
    /// );
    /// let places = device.upload(&[0.0f32, 0.0, 1.0, 1.0], [2, 2])?;
    /// let bindings =
    ///     KernelBindings::new().with("places", places).with("params.dt", 0.5).with("params.speed", [2, 4]);
    /// let written = step.with_override("width", 64).run_named(&device, bindings)?;
    /// assert_eq!(written[0].1.to_vec::<f32>()?, [1.0, 2.0, 2.0, 3.0]);
    /// # Ok::<(), registry_host::Error>(())
    /// ```
    pub fn run_named(
        &self,
        device: &Device,
        mut bindings: KernelBindings,
    ) -> Result<Vec<(String, Tensor)>> {
        self.update(device, &mut bindings)?;
        let variables = self.interface(device)?.variables.iter();
        let result = |it: &Variable| Some((it.name.clone(), bindings.tensor(&it.name)?.clone()));
        Ok(variables.filter(|it| it.space == Space::ReadWrite).filter_map(result).collect())
    }

    /// As [`run_named`](Self::run_named), but leaves the results in `bindings`, where the next launch
    /// finds them. That may be of another entry point of the same source.
    pub fn update(&self, device: &Device, bindings: &mut KernelBindings) -> Result<()> {
        if !self.outputs.is_empty() || !self.scalars.is_empty() {
            return Err(mistake("a kernel that is bound by name takes no `output` or `scalar`"));
        }
        let interface = self.interface(device)?;
        let entry = interface.entry_point(self.entry_name()).map_err(mistake)?;
        drop(self.override_attrs(device)?);
        let Operands { read, written, values, block } =
            Operands::of(device, interface, entry, bindings)?;

        let stored = written.iter().filter_map(|&it| Some((it, bindings.tensor(&it.name)?)));
        let buffers: Vec<_> = read.iter().map(|(it, tensor)| (*it, tensor)).chain(stored).collect();
        let names: Vec<&str> = buffers.iter().map(|(it, _)| it.name.as_str()).collect();
        let mut attrs =
            Attrs::new().with("buffers", names.join(",")).with("values", values.join(","));
        attrs = attrs.with("scalars", block.len() / 4);
        if !self.has_grid() {
            attrs = attrs.with("invocations", [common_length(interface, entry, &buffers)?, 1, 1]);
        }
        if written.is_empty() {
            return Ok(());
        }
        let words = block.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into());
        let launch =
            NamedLaunch { kernel: self, attrs, words: words.collect(), written: written.len() };

        let mut state: Vec<_> = (bindings.0.iter_mut())
            .filter_map(|(name, value)| {
                match (written.iter().position(|it| it.name == *name), value) {
                    (Some(position), KernelValue::Tensor(tensor)) => Some((position, tensor)),
                    _ => None,
                }
            })
            .collect();
        state.sort_by_key(|(position, _)| *position);
        let mut state: Vec<&mut Tensor> = state.into_iter().map(|(_, tensor)| tensor).collect();
        let rest: Vec<&Tensor> = read.iter().map(|(_, tensor)| tensor).collect();
        device.perform_replacing(&launch, &mut state, &rest).map_err(|error| {
            match error.device_error() {
                Some(DeviceError::Invalid(problem)) => mistake(problem),
                _ => error,
            }
        })
    }
}

impl<'a> Operands<'a> {
    /// It leaves a tensor in `bindings` for each `read_write` variable there.
    fn of(
        device: &Device,
        interface: &'a Interface,
        entry: &EntryPoint,
        bindings: &mut KernelBindings,
    ) -> Result<Self> {
        check_names(interface, entry, bindings).map_err(mistake)?;
        let mut operands = Self::default();
        for variable in &interface.variables {
            let Some((_, value)) = bindings.0.iter_mut().find(|(name, _)| *name == variable.name)
            else {
                continue;
            };
            let is_used = entry.uses.contains(&variable.name);
            if !is_used && variable.space != Space::ReadWrite {
                continue;
            }
            let tensor = match unwrapped(interface, variable, value) {
                KernelValue::Tensor(tensor) => {
                    check_tensor(interface, variable, tensor.dtype(), tensor.shape())
                        .map_err(mistake)?;
                    check_device(device, variable, tensor)?;
                    tensor.clone()
                }
                KernelValue::Zeros(dtype, shape) => {
                    check_tensor(interface, variable, *dtype, shape).map_err(mistake)?;
                    device.zeros(*dtype, shape)?
                }
                given => {
                    let contents = Contents::of(interface, variable, given).map_err(mistake)?;
                    contents
                        .tensors
                        .iter()
                        .try_for_each(|(.., it)| check_device(device, variable, it))?;
                    if operands.add_value(interface, variable, &contents) {
                        continue;
                    }
                    contents.into_tensor(device, Types(interface).only_scalar(variable.ty))?
                }
            };
            if entry.writes.contains(&variable.name) {
                operands.written.push(variable);
            } else if is_used {
                operands.read.push((variable, tensor.clone()));
            }
            if variable.space == Space::ReadWrite {
                *value = KernelValue::Tensor(tensor);
            }
        }
        Ok(operands)
    }

    /// Adds a variable to the launch's scalars, if it can go there.
    fn add_value(
        &mut self,
        interface: &Interface,
        variable: &'a Variable,
        contents: &Contents,
    ) -> bool {
        let start = self.block.len().next_multiple_of(VALUE_ALIGNMENT as usize);
        let bytes = (interface.types[variable.ty].bytes as usize).next_multiple_of(4);
        let fits = matches!(variable.space, Space::Uniform | Space::Immediate)
            && contents.tensors.is_empty()
            && start + bytes <= MOST_SCALAR_BYTES;
        if fits {
            self.block.resize(start, 0);
            self.block.extend(&contents.bytes[..bytes]);
            self.values.push(&variable.name);
        }
        fits
    }
}

fn check_device(device: &Device, variable: &Variable, tensor: &Tensor) -> Result<()> {
    if tensor.device() == device {
        return Ok(());
    }
    let (name, own, wanted) = (&variable.name, tensor.device().id(), device.id());
    Err(mistake(format!(
        "the tensor for `{name}` is on {own}, and not on this opening of {wanted}: move it with `to_device`"
    )))
}

/// Checks that every name is a variable's, and that all which the entry point uses have a value.
fn check_names(
    interface: &Interface,
    entry: &EntryPoint,
    bindings: &KernelBindings,
) -> Result<(), String> {
    for (name, _) in &bindings.0 {
        if interface.overrides.iter().any(|it| it.name == *name) {
            return Err(format!(
                "`{name}` is an override, and not a variable: give it among the overrides"
            ));
        } else if interface.variables.iter().all(|it| it.name != *name) {
            let names: Vec<&str> = interface.variables.iter().map(|it| it.name.as_str()).collect();
            return Err(format!("the kernel has no variable `{name}`, only {}", names.join(", ")));
        }
    }
    let mut missing = Vec::new();
    for variable in interface.variables.iter().filter(|it| entry.uses.contains(&it.name)) {
        let Variable { name, space, ty, .. } = variable;
        let declared = &interface.types[*ty].name;
        let needs = match space {
            Space::Read => "a tensor".to_owned(),
            Space::ReadWrite => {
                "a tensor to start from, or a shape and a dtype for zeros".to_owned()
            }
            Space::Uniform | Space::Immediate => Types(interface).wanted(*ty),
            _ => {
                return Err(format!(
                    "`{name}` is a {declared}, and only buffers and uniforms can be bound"
                ));
            }
        };
        if bindings.0.iter().all(|(given, _)| given != name) {
            missing.push(format!("`{name}` is a {space} of {declared}, and needs {needs}"));
        }
    }
    if missing.is_empty() { Ok(()) } else { Err(missing.join("; ")) }
}

/// The number of elements that all the kernel's arrays have.
fn common_length(
    interface: &Interface,
    entry: &EntryPoint,
    buffers: &[(&Variable, &Tensor)],
) -> Result<usize> {
    let storage =
        buffers.iter().filter(|(it, _)| matches!(it.space, Space::Read | Space::ReadWrite));
    let lengths: Vec<_> = storage
        .filter_map(|(it, tensor)| {
            let bytes = (tensor.len() * tensor.dtype().size()).next_multiple_of(4);
            Some((&it.name, Types(interface).array_length(it.ty, bytes)?))
        })
        .collect();
    let why = match lengths[..] {
        _ if entry.workgroup_size[1..] != [Extent::Fixed(1), Extent::Fixed(1)] => {
            "its workgroups have more than one axis".to_owned()
        }
        [] => "it has no array to take a length from".to_owned(),
        [(first, length), ..] => match lengths.iter().find(|(_, other)| *other != length) {
            None => return Ok(length),
            Some((name, other)) => {
                format!("`{first}` has {length} elements and `{name}` has {other}")
            }
        },
    };
    Err(mistake(format!("give `invocations` or `workgroups`, since {why}")))
}

impl Request for NamedLaunch<'_> {
    fn name(&self) -> &str {
        WGSL
    }

    fn write_key(&self, key: &mut Key) {
        key.word(3);
        self.kernel.write_key(key);
        self.attrs.write_key(key);
        key.list(self.words.iter().copied());
    }

    fn add_to(&self, device: &Device, module: &mut Module, operands: &[Value]) -> Result<Values> {
        let mut attrs = self.kernel.override_attrs(device)?;
        attrs.0.extend(self.kernel.attrs.0.iter().chain(&self.attrs.0).cloned());
        let kernel = Kernel {
            named: self.kernel.named(&attrs, operands.len(), false),
            scalars: self.words.clone(),
            start: Start::Operands,
            faults: self.kernel.faults(device),
        };
        let outputs =
            operands[..self.written].iter().map(|&it| module.type_of(it).clone()).collect();
        module.kernel(kernel, operands, outputs).map_err(|error| device.refused(error))
    }

    fn explain_refusal(&self, why: &str) -> String {
        self.kernel.explain_refusal(why)
    }
}
