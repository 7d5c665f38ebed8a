//! Plans the `wgsl` op: a user's own kernel, checked against its operands and the device.

use std::sync::Arc;

use naga::valid::{Capabilities, FunctionInfo, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, GlobalVariable, Module, Scalar, StorageAccess, TypeInner};
use registry_core::{Attr, DType, DeviceError, OpSpec};

use crate::{Binding, Launch, LaunchList, ParamSpace, Resource, ScalarParam, Source, Target};

const MAX_SOURCE_BYTES: usize = 4 << 20;
const MAX_SCALARS: usize = 256;
/// The work that an invocation of a user's kernel is taken to do.
const INVOCATION_WORK: u64 = 1024;

/// The launch of a user's kernel.
///
/// Unlike the planner's own sources, its source starts at [`entry`](Self::entry), and must be
/// compiled with bounds checks and with workgroup memory zeroed.
#[derive(Clone, Debug)]
pub struct CustomPlan {
    /// One launch, or none if the grid is empty.
    pub plan: LaunchList,
    /// The name of the entry point.
    pub entry: String,
}

/// Checks the source attached to a `wgsl` op, and binds it to the op's operands.
///
/// A source that isn't valid on `target` gives [`DeviceError::Compile`], and one that doesn't suit
/// the operands or the target's limits gives [`DeviceError::Invalid`].
pub fn plan_custom(op: &OpSpec, target: &Target) -> Result<CustomPlan, DeviceError> {
    op.only_attrs(&["entry", "scalars", "workgroups", "invocations"])?;
    let wgsl = source_text(op)?;
    let (module, info) = compile(wgsl, target)?;
    let position = entry_position(op, &module)?;
    let entry = &module.entry_points[position];
    let uses = info.get_entry_point(position);
    check_workgroup(entry, &module, uses, target)?;

    let tensors = tensors(op, target)?;
    let scalars = scalar_count(op)?;
    let words = check_bindings(&module, uses, &tensors, scalars)?;
    let workgroups = grid(op, entry.workgroup_size, target)?;

    let source = Source {
        label: "custom".into(),
        wgsl: wgsl.into(),
        writable: tensors.iter().map(Tensor::is_output).collect(),
        params: if words == 0 { ParamSpace::None } else { ParamSpace::Uniform },
    };
    let launch = Launch {
        source: Arc::new(source),
        bindings: tensors.iter().map(|tensor| tensor.binding).collect(),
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
        entry: entry.name.clone(),
    })
}

fn invalid<T>(message: impl Into<String>) -> Result<T, DeviceError> {
    Err(DeviceError::Invalid(message.into()))
}

fn source_text(op: &OpSpec) -> Result<&str, DeviceError> {
    let Some(bytes) = op.attachment.as_deref() else {
        return invalid("a `wgsl` op needs its source as the attachment");
    };
    if bytes.len() > MAX_SOURCE_BYTES {
        let size = bytes.len();
        return invalid(format!("the source is {size} bytes; the limit is {MAX_SOURCE_BYTES}"));
    }
    std::str::from_utf8(bytes).or_else(|error| invalid(format!("the source isn't UTF-8: {error}")))
}

fn compile(wgsl: &str, target: &Target) -> Result<(Module, ModuleInfo), DeviceError> {
    let failed = |at: Option<naga::SourceLocation>, log| DeviceError::Compile {
        line: at.map(|at| at.line_number),
        log,
    };
    let module = naga::front::wgsl::parse_str(wgsl)
        .map_err(|error| failed(error.location(wgsl), error.emit_to_string(wgsl)))?;

    let mut allowed = Capabilities::empty();
    allowed.set(Capabilities::SHADER_FLOAT16, target.f16);
    allowed.set(Capabilities::FLOAT64, target.f64);
    allowed.set(Capabilities::SHADER_INT64, target.i64);
    let subgroups = Capabilities::SUBGROUP | Capabilities::SUBGROUP_BARRIER;
    allowed.set(subgroups, target.subgroup_sizes.is_some());
    let info = Validator::new(ValidationFlags::all(), allowed).validate(&module);
    let info = info.map_err(|error| {
        // The first span is the enclosing function, and the last the construct at fault.
        let innermost = error.spans().last().map(|(span, _)| span.location(wgsl));
        failed(innermost, error.emit_to_string(wgsl))
    })?;
    Ok((module, info))
}

fn entry_position(op: &OpSpec, module: &Module) -> Result<usize, DeviceError> {
    let entries = module.entry_points.iter().enumerate();
    let (positions, names): (Vec<usize>, Vec<&str>) = entries
        .filter(|(_, entry)| entry.stage == naga::ShaderStage::Compute)
        .map(|(position, entry)| (position, entry.name.as_str()))
        .unzip();
    let listed = names.join(", ");
    match (op.attrs.get("entry"), positions.as_slice()) {
        (_, []) => invalid("the source has no `@compute` entry point"),
        (None, [only]) => Ok(*only),
        (None, _) => invalid(format!("say which entry point to run with `entry`: {listed}")),
        (Some(Attr::Text(wanted)), _) => match names.iter().position(|name| name == wanted) {
            Some(at) => Ok(positions[at]),
            None => invalid(format!("the source has no entry point `{wanted}`, only {listed}")),
        },
        (Some(_), _) => invalid("`entry` must be a name"),
    }
}

fn used_globals<'a>(
    module: &'a Module,
    uses: &'a FunctionInfo,
) -> impl Iterator<Item = &'a GlobalVariable> {
    let globals = module.global_variables.iter();
    globals.filter(|(handle, _)| !uses[*handle].is_empty()).map(|(_, global)| global)
}

/// The bytes that a variable needs, counting one element of an array of run-time length.
fn least_size(module: &Module, global: &GlobalVariable) -> u64 {
    module.types[global.ty].inner.try_size(module.to_ctx()).map_or(u64::MAX, u64::from)
}

fn check_workgroup(
    entry: &naga::EntryPoint,
    module: &Module,
    uses: &FunctionInfo,
    target: &Target,
) -> Result<(), DeviceError> {
    if entry.workgroup_size_overrides.is_some() {
        return invalid("`@workgroup_size` depends on an `override`: make that a `const`");
    }
    let invocations: u128 = entry.workgroup_size.iter().map(|&size| u128::from(size)).product();
    if invocations > target.max_invocations.into() {
        return invalid(format!(
            "a workgroup has {invocations} invocations; the device allows {}",
            target.max_invocations
        ));
    }
    let shared = used_globals(module, uses)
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

fn tensors(op: &OpSpec, target: &Target) -> Result<Vec<Tensor>, DeviceError> {
    let overwritten = |at| op.outputs.iter().any(|output| output.in_place == Some(at));
    let inputs = op.inputs.iter().enumerate().filter(|(at, _)| !overwritten(*at));
    let inputs = inputs.map(|(at, spec)| (format!("input {at}"), Resource::Input(at), spec));
    let outputs = op.outputs.iter().enumerate();
    let outputs = outputs.map(|(at, spec)| (format!("output {at}"), Resource::Output(at), spec));

    let mut tensors = Vec::new();
    for (name, resource, spec) in inputs.chain(outputs) {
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
    if tensors.len() > target.max_bindings as usize {
        let (count, most) = (tensors.len(), target.max_bindings);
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

/// Matches the module's bindings to the operands, and gives the words in its block of scalars.
fn check_bindings(
    module: &Module,
    uses: &FunctionInfo,
    tensors: &[Tensor],
    scalars: usize,
) -> Result<usize, DeviceError> {
    let mut words = scalars;
    for global in used_globals(module, uses) {
        let Some(at) = &global.binding else { continue };
        let name = global.name.as_deref().unwrap_or("_");
        let place = format!("`{name}` at @group({}) @binding({})", at.group, at.binding);
        if at.group != 0 {
            return invalid(format!("{place}: every binding must be in group 0"));
        }
        let position = at.binding as usize;
        if let Some(tensor) = tensors.get(position) {
            check_tensor(module, global, tensor)
                .or_else(|why| invalid(format!("{place} {why}")))?;
        } else if position == tensors.len() && global.space == AddressSpace::Uniform {
            let filled = filled_bytes(module, global);
            if filled != 4 * scalars as u64 {
                return invalid(format!(
                    "{place} holds {filled} bytes, but {scalars} scalars of 4 bytes were given"
                ));
            }
            words = least_size(module, global).div_ceil(4) as usize;
        } else {
            let count = tensors.len();
            return invalid(format!("{place} has no operand: {count} tensors were given"));
        }
    }

    let declared = |position: usize| {
        let mut bindings = module.global_variables.iter().filter_map(|(_, global)| global.binding);
        bindings.any(|at| at.group == 0 && at.binding as usize == position)
    };
    if let Some((position, tensor)) = tensors.iter().enumerate().find(|(at, _)| !declared(*at)) {
        let name = &tensor.name;
        return invalid(format!("{name} needs a storage buffer at @group(0) @binding({position})"));
    }
    if scalars > 0 && !declared(tensors.len()) {
        let position = tensors.len();
        return invalid(format!("the scalars need a uniform at @group(0) @binding({position})"));
    }
    Ok(words)
}

fn check_tensor(module: &Module, global: &GlobalVariable, tensor: &Tensor) -> Result<(), String> {
    let Tensor { name, dtype, binding } = tensor;
    let writable = match global.space {
        AddressSpace::Storage { access } => Some(access.contains(StorageAccess::STORE)),
        _ => None,
    };
    if writable != Some(tensor.is_output()) {
        let access = if tensor.is_output() { "read_write" } else { "read" };
        return Err(format!("is {name}, so it must be `var<storage, {access}>`"));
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
        | TypeInner::Matrix { scalar, .. } => match scalar {
            Scalar::F16 => Some(DType::F16),
            Scalar::F32 => Some(DType::F32),
            Scalar::F64 => Some(DType::F64),
            Scalar::I32 => Some(DType::I32),
            Scalar::I64 => Some(DType::I64),
            _ => None,
        },
        _ => None,
    }
}

/// A variable's size without the padding that ends a struct.
fn filled_bytes(module: &Module, global: &GlobalVariable) -> u64 {
    match &module.types[global.ty].inner {
        TypeInner::Struct { members, .. } => members.last().map_or(0, |last| {
            let size = module.types[last.ty].inner.try_size(module.to_ctx()).unwrap_or(u32::MAX);
            u64::from(last.offset) + u64::from(size)
        }),
        _ => least_size(module, global),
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
