//! naga refuses `subgroup_id` and `subgroup_invocation_id` in a workgroup of several axes, which WGSL
//! allows. So its validator is shown one axis, and wgpu is given one.

use naga::BinaryOperator::{Add, Divide, Modulo, Multiply};
use naga::{Binding, BuiltIn, EntryPoint, Expression, Function, FunctionArgument, Handle};
use naga::{Literal, Module, Scalar, Span, Statement, Type, TypeInner, UniqueArena, VectorSize};

use super::{demote_entry_point, evaluate};

/// Whether the entry point has one of those inputs, and its workgroup may have several axes.
pub fn is_refused(entry: &EntryPoint, types: &UniqueArena<Type>) -> bool {
    let overridden = entry.workgroup_size_overrides.unwrap_or_default();
    let has_axes = (1..3).any(|axis| entry.workgroup_size[axis] > 1 || overridden[axis].is_some());
    let mut inputs = entry.function.arguments.iter().flat_map(|it| inputs_of(it, types));
    has_axes
        && inputs.any(|(it, _)| matches!(it, BuiltIn::SubgroupId | BuiltIn::SubgroupInvocationId))
}

/// Calls `validate` on the module, with one axis in each workgroup for which it would be refused.
pub fn with_one_axis<T>(module: &mut Module, validate: impl FnOnce(&Module) -> T) -> T {
    let sizes: Vec<_> = module.entry_points.iter().map(|entry| entry.workgroup_size).collect();
    for entry in module.entry_points.iter_mut().filter(|it| is_refused(it, &module.types)) {
        entry.workgroup_size[1..].iter_mut().for_each(|size| *size = 1.min(*size));
    }
    let result = validate(module);
    module.entry_points.iter_mut().zip(sizes).for_each(|(it, size)| it.workgroup_size = size);
    result
}

/// Lays the workgroup out along x, in the order of `local_invocation_index`. A new entry point works
/// out the ids that the original would have had.
pub fn flatten(module: &mut Module) {
    if !is_refused(&module.entry_points[0], &module.types) {
        return;
    }
    let [x, y, z] = module.entry_points[0].workgroup_size;
    module.entry_points[0].workgroup_size = [x * y * z, 1, 1];
    let mut declare = |inner| module.types.insert(Type { name: None, inner }, Span::UNDEFINED);
    let word = declare(TypeInner::Scalar(Scalar::U32));
    let triple = declare(TypeInner::Vector { size: VectorSize::Tri, scalar: Scalar::U32 });

    let (function, mut entry) = demote_entry_point(module);
    let wanted = std::mem::take(&mut entry.arguments);
    let index = input(&mut entry, BuiltIn::LocalInvocationIndex, word);
    let group = input(&mut entry, BuiltIn::WorkGroupId, triple);
    let [steps, size] = [[1, x, x * y], [x, y, z]].map(|counts| {
        let components = counts.map(|it| add(&mut entry, Expression::Literal(Literal::U32(it))));
        add(&mut entry, Expression::Compose { ty: triple, components: components.into() })
    });
    let index = add(&mut entry, Expression::Splat { size: VectorSize::Tri, value: index });
    let mut binary = |op, left, right| add(&mut entry, Expression::Binary { op, left, right });
    let (unwrapped, corner) = (binary(Divide, index, steps), binary(Multiply, group, size));
    let local = binary(Modulo, unwrapped, size);
    let global = binary(Add, corner, local);

    let pass = |argument: &FunctionArgument| {
        let value = |(builtin, ty)| match builtin {
            BuiltIn::LocalInvocationId => local,
            BuiltIn::GlobalInvocationId => global,
            _ => input(&mut entry, builtin, ty),
        };
        let components: Vec<_> = inputs_of(argument, &module.types).map(value).collect();
        match argument.binding {
            Some(_) => components[0],
            None => add(&mut entry, Expression::Compose { ty: argument.ty, components }),
        }
    };
    let arguments = wanted.iter().map(pass).collect();
    entry.body.push(Statement::Call { function, arguments, result: None }, Span::UNDEFINED);
    entry.body.push(Statement::Return { value: None }, Span::UNDEFINED);
    module.entry_points[0].function = entry;
}

/// The built-in value that an argument is, or those of its members, with their types.
fn inputs_of<'a>(
    argument: &'a FunctionArgument,
    types: &'a UniqueArena<Type>,
) -> impl Iterator<Item = (BuiltIn, Handle<Type>)> {
    let members = match &types[argument.ty].inner {
        TypeInner::Struct { members, .. } => &members[..],
        _ => &[],
    };
    let all =
        members.iter().map(|it| (&it.binding, it.ty)).chain([(&argument.binding, argument.ty)]);
    all.filter_map(|(binding, ty)| match binding {
        Some(Binding::BuiltIn(builtin)) => Some((*builtin, ty)),
        _ => None,
    })
}

/// Reads a built-in value, which becomes an argument unless it is one.
fn input(entry: &mut Function, builtin: BuiltIn, ty: Handle<Type>) -> Handle<Expression> {
    let binding = Some(Binding::BuiltIn(builtin));
    let at = entry.arguments.iter().position(|it| it.binding == binding).unwrap_or_else(|| {
        entry.arguments.push(FunctionArgument { name: None, ty, binding });
        entry.arguments.len() - 1
    });
    add(entry, Expression::FunctionArgument(at as u32))
}

fn add(entry: &mut Function, expression: Expression) -> Handle<Expression> {
    evaluate(&mut entry.expressions, &mut entry.body, expression)
}
