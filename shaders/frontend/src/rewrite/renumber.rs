//! Moves a function's expressions to a new arena, which is the only way to put others before them.

use naga::{Arena, AtomicFunction, Block, Expression, Function, GatherMode, Handle, Statement};
use naga::{ImageQuery, SampleLevel};

use super::blocks_of;

type Id = Handle<Expression>;

/// Puts the expressions of `function` after those in `first`. `change` is given each one's old handle,
/// and may alter it and add expressions before it. Where it names one of `first`, that is used
/// instead, which it may do only for expressions that need no `Emit`.
///
/// Ray tracing is not handled: it needs an acceleration structure, which can't be bound.
pub fn renumber(
    function: &mut Function,
    first: Arena<Expression>,
    mut change: impl FnMut(Id, &mut Expression, &mut Arena<Expression>) -> Option<Id>,
) {
    let mut old = std::mem::replace(&mut function.expressions, first);
    // Each expression's new handle, and that of the first one which was added for it.
    let (mut moved, mut starts) = (Vec::<Id>::new(), Vec::new());
    for (id, mut expression, span) in old.drain() {
        operands(&mut expression).into_iter().for_each(|id| *id = moved[id.index()]);
        let before = function.expressions.len();
        let replaced = change(id, &mut expression, &mut function.expressions);
        let new = replaced.unwrap_or_else(|| function.expressions.append(expression, span));
        moved.push(new);
        starts.push(function.expressions.range_from(before).next().unwrap_or(new));
    }
    let initial = function.local_variables.iter_mut().filter_map(|(_, it)| it.init.as_mut());
    initial.for_each(|id| *id = moved[id.index()]);
    let named = std::mem::take(&mut function.named_expressions).into_iter();
    function.named_expressions = named.map(|(id, name)| (moved[id.index()], name)).collect();
    renumber_block(&mut function.body, &moved, &starts);
}

fn renumber_block(block: &mut Block, moved: &[Id], starts: &[Id]) {
    for statement in block.iter_mut() {
        if let Statement::Emit(range) = statement {
            *range = match range.first_and_last() {
                Some((first, last)) => {
                    naga::Range::new_from_bounds(starts[first.index()], moved[last.index()])
                }
                None => continue,
            };
        }
        uses(statement).into_iter().for_each(|id| *id = moved[id.index()]);
        blocks_of(statement).into_iter().for_each(|inner| renumber_block(inner, moved, starts));
    }
}

fn operands(expression: &mut Expression) -> Vec<&mut Id> {
    match expression {
        Expression::AccessIndex { base: only, .. }
        | Expression::Splat { value: only, .. }
        | Expression::Swizzle { vector: only, .. }
        | Expression::Load { pointer: only }
        | Expression::Unary { expr: only, .. }
        | Expression::Relational { argument: only, .. }
        | Expression::As { expr: only, .. }
        | Expression::Bitcast { expr: only, .. }
        | Expression::Derivative { expr: only, .. }
        | Expression::ArrayLength(only) => vec![only],
        Expression::Access { base, index } => vec![base, index],
        Expression::Binary { left, right, .. } => vec![left, right],
        Expression::Select { condition, accept, reject } => vec![condition, accept, reject],
        Expression::Compose { components, .. } => components.iter_mut().collect(),
        Expression::Math { arg, arg1, arg2, arg3, .. } => {
            std::iter::once(arg).chain(arg1).chain(arg2).chain(arg3).collect()
        }
        Expression::ImageQuery { image, query: ImageQuery::Size { level: Some(level) } } => {
            vec![image, level]
        }
        Expression::ImageQuery { image, .. } => vec![image],
        Expression::ImageLoad { image, coordinate, array_index, sample, level } => {
            [image, coordinate].into_iter().chain(array_index).chain(sample).chain(level).collect()
        }
        Expression::ImageSample {
            image,
            sampler,
            coordinate,
            array_index,
            offset,
            level,
            depth_ref,
            ..
        } => {
            let levels = match level {
                SampleLevel::Exact(only) | SampleLevel::Bias(only) => vec![only],
                SampleLevel::Gradient { x, y } => vec![x, y],
                SampleLevel::Auto | SampleLevel::Zero => Vec::new(),
            };
            let optional = [array_index, offset, depth_ref].into_iter().flatten();
            [image, sampler, coordinate].into_iter().chain(optional).chain(levels).collect()
        }
        Expression::CooperativeLoad { data, .. } => vec![&mut data.pointer, &mut data.stride],
        Expression::CooperativeMultiplyAdd { a, b, c } => vec![a, b, c],
        _ => Vec::new(),
    }
}

fn uses(statement: &mut Statement) -> Vec<&mut Id> {
    match statement {
        Statement::If { condition: only, .. } | Statement::Switch { selector: only, .. } => {
            vec![only]
        }
        Statement::Loop { break_if: optional, .. } | Statement::Return { value: optional } => {
            optional.iter_mut().collect()
        }
        Statement::Store { pointer, value } => vec![pointer, value],
        Statement::Atomic { pointer, fun, value, result } => {
            let compare = match fun {
                AtomicFunction::Exchange { compare } => compare.as_mut(),
                _ => None,
            };
            [pointer, value].into_iter().chain(compare).chain(result).collect()
        }
        Statement::ImageStore { image, coordinate, array_index, value }
        | Statement::ImageAtomic { image, coordinate, array_index, value, .. } => {
            [image, coordinate, value].into_iter().chain(array_index).collect()
        }
        Statement::CooperativeStore { target, data } => {
            vec![target, &mut data.pointer, &mut data.stride]
        }
        Statement::DebugPrintf { arguments, .. } => arguments.iter_mut().collect(),
        Statement::WorkGroupUniformLoad { pointer, result } => vec![pointer, result],
        Statement::Call { arguments, result, .. } => arguments.iter_mut().chain(result).collect(),
        Statement::SubgroupBallot { result, predicate } => {
            std::iter::once(result).chain(predicate).collect()
        }
        Statement::SubgroupGather { mode, argument, result } => match mode {
            GatherMode::Broadcast(lane)
            | GatherMode::Shuffle(lane)
            | GatherMode::ShuffleDown(lane)
            | GatherMode::ShuffleUp(lane)
            | GatherMode::ShuffleXor(lane)
            | GatherMode::QuadBroadcast(lane) => vec![lane, argument, result],
            GatherMode::BroadcastFirst | GatherMode::QuadSwap(_) => vec![argument, result],
        },
        Statement::SubgroupCollectiveOperation { argument, result, .. }
        | Statement::SubgroupBallotFindBit { argument, result, .. } => vec![argument, result],
        _ => Vec::new(),
    }
}
