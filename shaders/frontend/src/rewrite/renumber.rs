//! Moves a function's expressions to a new arena, which is the only way to put others before them.

use naga::{Arena, AtomicFunction, Block, Expression, Function, GatherMode, Handle, Statement};

use super::blocks_of;

type Id = Handle<Expression>;

/// Puts the expressions of `function` after those in `first`. Where `replacement` names one of
/// `first`, that is used instead. It may do so only for expressions that need no `Emit`.
///
/// Textures, ray queries and cooperative matrices are not handled, as no user's kernel has them.
pub fn renumber(
    function: &mut Function,
    first: Arena<Expression>,
    replacement: impl Fn(&Expression) -> Option<Id>,
) {
    let mut old = std::mem::replace(&mut function.expressions, first);
    let mut moved: Vec<Id> = Vec::new();
    for (_, mut expression, span) in old.drain() {
        operands(&mut expression).into_iter().for_each(|id| *id = moved[id.index()]);
        let replaced = replacement(&expression);
        moved.push(replaced.unwrap_or_else(|| function.expressions.append(expression, span)));
    }
    let initial = function.local_variables.iter_mut().filter_map(|(_, it)| it.init.as_mut());
    initial.for_each(|id| *id = moved[id.index()]);
    let named = std::mem::take(&mut function.named_expressions).into_iter();
    function.named_expressions = named.map(|(id, name)| (moved[id.index()], name)).collect();
    renumber_block(&mut function.body, &moved);
}

fn renumber_block(block: &mut Block, moved: &[Id]) {
    for statement in block.iter_mut() {
        if let Statement::Emit(range) = statement {
            *range = match range.first_and_last() {
                Some((first, last)) => {
                    naga::Range::new_from_bounds(moved[first.index()], moved[last.index()])
                }
                None => continue,
            };
        }
        uses(statement).into_iter().for_each(|id| *id = moved[id.index()]);
        blocks_of(statement).into_iter().for_each(|inner| renumber_block(inner, moved));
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
        | Expression::ArrayLength(only) => vec![only],
        Expression::Access { base, index } => vec![base, index],
        Expression::Binary { left, right, .. } => vec![left, right],
        Expression::Select { condition, accept, reject } => vec![condition, accept, reject],
        Expression::Compose { components, .. } => components.iter_mut().collect(),
        Expression::Math { arg, arg1, arg2, arg3, .. } => {
            std::iter::once(arg).chain(arg1).chain(arg2).chain(arg3).collect()
        }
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
