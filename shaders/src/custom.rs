//! Plans the `wgsl` op: a user's own kernel, checked against its operands and the device.

use std::sync::Arc;

use naga::{AddressSpace, GlobalVariable, Module, StorageAccess, TypeInner};
use registry_core::{Attr, DType, DeviceError, OpSpec};
use registry_wgsl::{Bindings, Setup, Shader, limits, with_setup};

use crate::{Binding, Launch, LaunchList, ParamSpace, Resource, ScalarParam, Source, Target};

const MAX_SCALARS: usize = limits::PARAMETER_BYTES as usize / 4;
/// The work that an invocation of a user's kernel is taken to do.
const INVOCATION_WORK: u64 = 1024;
const BY_NAME: &str = "unless the variables are bound by name";

/// The launch of a user's kernel.
///
/// Unlike the planner's own sources, its source must be compiled with its [`setup`](Self::setup),
/// with bounds checks and with workgroup memory zeroed.
#[derive(Clone, Debug)]
pub struct CustomPlan {
    /// One launch, or none if the grid is empty.
    pub plan: LaunchList,
    /// Its entry point, which is always named, and its overrides and bindings.
    pub setup: Setup,
    /// Where the launch binds the fault flag, if the kernel must check that the driver let its loops
    /// finish. [`Shader::into_portable`] adds that check.
    pub fault_binding: Option<u32>,
}

/// Checks the source attached to a `wgsl` op, and binds it to the op's operands.
///
/// A source that isn't valid on `target` gives [`DeviceError::Compile`], and one that doesn't suit
/// the operands or the target's limits gives [`DeviceError::Invalid`].
pub fn plan_custom(op: &OpSpec, target: &Target) -> Result<CustomPlan, DeviceError> {
    let (wgsl, setup) = (source_text(op)?, setup(op, target)?);
    with_setup(wgsl, &setup, target.capabilities(), |shader| {
        bind(op, wgsl, &setup, &shader, target)
    })?
}

/// What the op's attributes say about compiling it.
fn setup(op: &OpSpec, target: &Target) -> Result<Setup, DeviceError> {
    let mut known = vec!["entry", "scalars", "workgroups", "invocations", "buffers", "values"];
    let mut overrides = Vec::new();
    for key in op.attrs.keys() {
        if let (Some(name), Some(value)) = (key.strip_prefix("override."), op.float(key)) {
            overrides.push((name.to_owned(), value.to_bits()));
            known.push(key);
        }
    }
    op.only_attrs(&known)?;
    let names = |list: &str| list.split_terminator(',').map(str::to_owned).collect::<Vec<_>>();
    let values = names(text(op, "values")?.unwrap_or_default());
    let bindings = text(op, "buffers")?.map(names).map(|buffers| {
        let read = buffers.len().saturating_sub(op.outputs.len());
        Bindings {
            buffers: (0..).zip(buffers).map(|(at, name)| (name, at >= read)).collect(),
            values,
            has_immediates: target.immediate_bytes > 0,
        }
    });
    Ok(Setup { entry: text(op, "entry")?.map(str::to_owned), overrides, bindings })
}

fn bind(
    op: &OpSpec,
    wgsl: &str,
    setup: &Setup,
    shader: &Shader<'_>,
    target: &Target,
) -> Result<CustomPlan, DeviceError> {
    let entry = shader.entry();
    check_workgroup(shader, target)?;
    check_size(shader, target)?;
    let checks_loops = target.compiler.cuts_loops_short && shader.size.loop_depth > 0;
    let tensors = tensors(op, setup, target, usize::from(checks_loops))?;
    check_bindings(shader, &tensors)?;
    let (space, words, scalars) = parameters(shader, tensors.len(), scalar_count(op)?, target)?;
    let workgroups = grid(op, entry.workgroup_size, target)?;

    let flag = checks_loops.then_some(Binding { resource: Resource::Faults, offset: 0, size: 4 });
    let source = Source {
        label: "custom".into(),
        wgsl: wgsl.into(),
        writable: tensors.iter().map(Tensor::is_output).chain(flag.map(|_| true)).collect(),
        params: space,
    };
    let launch = Launch {
        tensor_maps: Vec::new(),
        source: Arc::new(source),
        bindings: tensors.iter().map(|tensor| tensor.binding).chain(flag).collect(),
        params: vec![0; words],
        scalars: (0..scalars).map(|at| ScalarParam { scalar: at, high: false, word: at }).collect(),
        workgroups,
        work: workgroups
            .iter()
            .chain(&entry.workgroup_size)
            .fold(INVOCATION_WORK, |work, &count| work.saturating_mul(count.into())),
    };
    let launches = if workgroups.contains(&0) { Vec::new() } else { vec![launch] };
    Ok(CustomPlan {
        plan: LaunchList { launches, ..LaunchList::default() },
        setup: Setup { entry: Some(entry.name.clone()), ..setup.clone() },
        fault_binding: flag.map(|_| tensors.len() as u32),
    })
}

fn invalid<T>(message: impl Into<String>) -> Result<T, DeviceError> {
    Err(DeviceError::Invalid(message.into()))
}

fn text<'a>(op: &'a OpSpec, key: &str) -> Result<Option<&'a str>, DeviceError> {
    match op.attrs.get(key) {
        None => Ok(None),
        Some(Attr::Text(text)) => Ok(Some(text)),
        Some(_) => invalid(format!("`{key}` must be a name")),
    }
}

pub(crate) fn source_text(op: &OpSpec) -> Result<&str, DeviceError> {
    let Some(bytes) = op.attachment.as_deref() else {
        return invalid("a `wgsl` op needs its source as the attachment");
    };
    std::str::from_utf8(bytes).or_else(|error| invalid(format!("the source isn't UTF-8: {error}")))
}

/// The bytes that a variable needs, counting one element of an array of run-time length.
fn least_size(module: &Module, global: &GlobalVariable) -> u64 {
    module.types[global.ty].inner.try_size(module.to_ctx()).map_or(u64::MAX, u64::from)
}

/// The bytes of a variable, without the padding that ends a struct.
fn filled_bytes(module: &Module, global: &GlobalVariable) -> u32 {
    let size = |ty: naga::Handle<naga::Type>| module.types[ty].inner.size(module.to_ctx());
    match &module.types[global.ty].inner {
        TypeInner::Struct { members, .. } => members.last().map_or(0, |it| it.offset + size(it.ty)),
        _ => size(global.ty),
    }
}

fn check_workgroup(shader: &Shader<'_>, target: &Target) -> Result<(), DeviceError> {
    let (entry, module) = (shader.entry(), &shader.module);
    let invocations: u128 = entry.workgroup_size.iter().map(|&size| u128::from(size)).product();
    if invocations > target.max_invocations.into() {
        return invalid(format!(
            "a workgroup has {invocations} invocations; the device allows {}",
            target.max_invocations
        ));
    }
    let shared = shader
        .used_globals()
        .map(|(_, global)| global)
        .filter(|global| global.space == AddressSpace::WorkGroup)
        .fold(0u64, |total, global| total.saturating_add(least_size(module, global)));
    if shared > target.workgroup_bytes.into() {
        return invalid(format!(
            "the kernel uses {shared} bytes of workgroup memory; the device allows {}",
            target.workgroup_bytes
        ));
    }
    Ok(())
}

/// Refuses a kernel that the driver would miscompile, or crash or stall on.
fn check_size(shader: &Shader<'_>, target: &Target) -> Result<(), DeviceError> {
    let (size, limits) = (&shader.size, &target.compiler);
    let branches = "levels of branches, counting one for each early `return` or `continue`";
    let measures = [
        (size.branch_depth as u64, limits.nesting as u64, branches),
        (size.loop_depth as u64, limits.nesting as u64, "levels of loops"),
        (size.operations, limits.operations, "operations"),
        (size.accesses, limits.accesses, "accesses to buffers and workgroup memory"),
        (size.local_bytes, limits.local_bytes, "bytes of function and private variables"),
        (
            size.indexed_value_bytes,
            limits.local_bytes,
            "bytes in a value that it indexes at run time",
        ),
    ];
    match measures.into_iter().find(|(found, limit, _)| found > limit) {
        Some((found, limit, what)) => invalid(format!(
            "with its calls inlined the kernel has {found} {what}; this device's limit is {limit}"
        )),
        None => Ok(()),
    }
}

/// An operand as one of the kernel's storage bindings.
struct Tensor {
    /// What messages call it.
    name: String,
    dtype: DType,
    binding: Binding,
}

impl Tensor {
    fn is_output(&self) -> bool {
        matches!(self.binding.resource, Resource::Output(_))
    }
}

/// `reserved` of the device's bindings are needed for something else.
fn tensors(
    op: &OpSpec,
    setup: &Setup,
    target: &Target,
    reserved: usize,
) -> Result<Vec<Tensor>, DeviceError> {
    let overwritten = |at| op.outputs.iter().any(|output| output.in_place == Some(at));
    let inputs = op.inputs.iter().enumerate().filter(|(at, _)| !overwritten(*at));
    let inputs = inputs.map(|(at, spec)| (format!("input {at}"), Resource::Input(at), spec));
    let outputs = op.outputs.iter().enumerate();
    let outputs = outputs.map(|(at, spec)| (format!("output {at}"), Resource::Output(at), spec));

    let mut tensors = Vec::new();
    for (position, resource, spec) in inputs.chain(outputs) {
        let variable = setup.bindings.as_ref().and_then(|named| named.buffers.get(tensors.len()));
        let name = variable.map_or(position, |(name, _)| format!("the tensor for `{name}`"));
        if spec.is_empty() || spec.offset != 0 || !spec.is_contiguous() {
            return invalid(format!("{name} must be contiguous from its start, and not empty"));
        }
        let bytes = (spec.len() as u64).saturating_mul(spec.dtype.size() as u64);
        if bytes > target.max_binding_bytes {
            return invalid(format!(
                "{name} is {bytes} bytes; one binding on this device covers {}",
                target.max_binding_bytes
            ));
        }
        let binding = Binding { resource, offset: 0, size: bytes.next_multiple_of(4) };
        tensors.push(Tensor { name, dtype: spec.dtype, binding });
    }
    let (count, most) = (tensors.len(), (target.max_bindings as usize).saturating_sub(reserved));
    if count > most {
        return invalid(format!("the kernel has {count} tensors; the device binds {most}"));
    }
    Ok(tensors)
}

fn scalar_count(op: &OpSpec) -> Result<usize, DeviceError> {
    match op.attrs.get("scalars") {
        None => Ok(0),
        Some(&Attr::Int(count)) if (0..=MAX_SCALARS as i64).contains(&count) => Ok(count as usize),
        Some(_) => invalid(format!("`scalars` must be a count from 0 to {MAX_SCALARS}")),
    }
}

fn declares_binding(shader: &Shader<'_>, position: usize) -> bool {
    let mut bindings = shader.declared.iter().filter_map(|(_, binding)| *binding);
    bindings.any(|at| at.group == 0 && at.binding as usize == position)
}

/// Matches the kernel's bindings to the operands.
fn check_bindings(shader: &Shader<'_>, tensors: &[Tensor]) -> Result<(), DeviceError> {
    for (_, global) in shader.used_globals() {
        let Some(at) = &global.binding else { continue };
        let name = global.name.as_deref().unwrap_or("_");
        let place = format!("`{name}` at @group({}) @binding({})", at.group, at.binding);
        if at.group != 0 {
            return invalid(format!("{place}: every binding must be in group 0, {BY_NAME}"));
        }
        let position = at.binding as usize;
        if let Some(tensor) = tensors.get(position) {
            check_tensor(&shader.module, global, tensor)
                .or_else(|why| invalid(format!("{place} {why}")))?;
        } else if position > tensors.len() || global.space != AddressSpace::Uniform {
            let count = tensors.len();
            return invalid(format!("{place} has no operand: {count} tensors were given"));
        }
    }
    match tensors.iter().enumerate().find(|(at, _)| !declares_binding(shader, *at)) {
        Some((position, Tensor { name, .. })) => {
            invalid(format!("{name} needs a storage buffer at @group(0) @binding({position})"))
        }
        None => Ok(()),
    }
}

/// Where the kernel reads its scalars, the words in that variable, and how many of them the
/// dispatch's scalars fill.
fn parameters(
    shader: &Shader<'_>,
    tensors: usize,
    scalars: usize,
    target: &Target,
) -> Result<(ParamSpace, usize, usize), DeviceError> {
    let is_filled = |space| matches!(space, AddressSpace::Uniform | AddressSpace::Immediate);
    let filled: Vec<_> = shader.used_globals().filter(|(_, it)| is_filled(it.space)).collect();
    let (variable, global) = match filled[..] {
        [only] => only,
        [] => {
            let has_immediate = shader.declared.iter().any(|it| it.0 == AddressSpace::Immediate);
            if scalars > 0 && !has_immediate && !declares_binding(shader, tensors) {
                return invalid(format!(
                    "the scalars need a uniform at @group(0) @binding({tensors}), or a `var<immediate>`"
                ));
            }
            return Ok((ParamSpace::None, 0, 0));
        }
        _ => {
            return invalid(format!(
                "the scalars fill one `var<uniform>` or one `var<immediate>`, not both, {BY_NAME}"
            ));
        }
    };
    let (module, name) = (&shader.module, global.name.as_deref().unwrap_or("_"));
    let (bytes, limit) = (least_size(module, global), limits::PARAMETER_BYTES);
    if bytes > limit.into() {
        let message = format!("`{name}` holds {bytes} bytes; the limit is {limit}, {BY_NAME}");
        return Err(shader.error(module.global_variables.get_span(variable), message).into());
    }
    let words = filled_bytes(module, global).div_ceil(4) as usize;
    if words != scalars {
        let filled = 4 * words;
        return invalid(format!("`{name}` holds {filled} bytes, but {scalars} scalars were given"));
    }
    let space = match global.space {
        AddressSpace::Immediate if bytes > target.immediate_bytes.into() => {
            return invalid(format!(
                "`{name}` holds {bytes} bytes; the device allows {} of `var<immediate>`: \
                 make it a `var<uniform>`",
                target.immediate_bytes
            ));
        }
        AddressSpace::Immediate => ParamSpace::Immediate,
        _ => ParamSpace::Uniform,
    };
    Ok((space, bytes.div_ceil(4) as usize, scalars))
}

fn check_tensor(module: &Module, global: &GlobalVariable, tensor: &Tensor) -> Result<(), String> {
    let Tensor { name, dtype, binding } = tensor;
    let writable = match global.space {
        AddressSpace::Storage { access } => Some(access.contains(StorageAccess::STORE)),
        _ => None,
    };
    if writable != Some(tensor.is_output()) {
        let access = if tensor.is_output() { "read_write" } else { "read" };
        return Err(format!("is {name}, so it must be `var<storage, {access}>`, {BY_NAME}"));
    }
    if let Some(declared) = element_type(module, global.ty).filter(|declared| declared != dtype) {
        return Err(format!(
            "holds {declared}, but {name} is {dtype}: cast it, or declare `u32` to get its bits"
        ));
    }
    let least = least_size(module, global);
    if least > binding.size {
        return Err(format!("needs at least {least} bytes, but {name} has {}", binding.size));
    }
    Ok(())
}

/// The dtype that a type commits to. Words, atomics and structs may view any tensor.
fn element_type(module: &Module, ty: naga::Handle<naga::Type>) -> Option<DType> {
    match module.types[ty].inner {
        TypeInner::Array { base, .. } => element_type(module, base),
        TypeInner::Scalar(scalar)
        | TypeInner::Vector { scalar, .. }
        | TypeInner::Matrix { scalar, .. } => registry_wgsl::scalar(scalar)?.dtype(),
        _ => None,
    }
}

fn grid(op: &OpSpec, workgroup: [u32; 3], target: &Target) -> Result<[u32; 3], DeviceError> {
    let (counts, per_group) = match (op.attrs.get("workgroups"), op.attrs.get("invocations")) {
        (Some(Attr::Ints(counts)), None) => (counts, [1; 3]),
        (None, Some(Attr::Ints(counts))) => (counts, workgroup),
        _ => return invalid("give either `workgroups` or `invocations`, as three integers"),
    };
    if counts.len() != 3 || counts.iter().any(|&count| count < 0) {
        return invalid(format!("a grid is three integers, none negative, not {counts:?}"));
    }
    let mut grid = [0; 3];
    for axis in 0..3 {
        let groups = (counts[axis] as u64).div_ceil(per_group[axis].max(1).into());
        let most = target.max_workgroups[axis];
        if groups > most.into() {
            return invalid(format!(
                "the grid has {groups} workgroups along {}; the device allows {most}: \
                 use another axis too, or loop in the kernel",
                ["x", "y", "z"][axis]
            ));
        }
        grid[axis] = groups as u32;
    }
    Ok(grid)
}
