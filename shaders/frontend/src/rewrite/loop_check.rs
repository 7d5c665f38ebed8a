//! Detects a driver that has cut a kernel's loops short.
//!
//! Mesa's software driver gives all the loops of an invocation one budget of trips. Once that is
//! spent, every loop ends after its first trip and nothing is reported. Counting trips in the kernel
//! would be wrong, since the driver unrolls some loops and shares the budget among SIMD lanes. So the
//! kernel is followed by one more loop, whose length the compiler can't know. If that one ends early,
//! the budget was spent:
//!
//! ```text
//! original_entry_point(arguments);
//! let wanted = arrayLength(&faults) + 3u;
//! var trips = 0u;
//! loop { trips += 1u; continuing { break if trips >= wanted; } }
//! if trips != wanted { atomicOr(&faults[0], LOOP_LIMIT); }
//! ```

use naga::{AddressSpace, ArraySize, AtomicFunction, BinaryOperator, Block, Expression, Function};
use naga::{CollectiveOperation, Statement, StorageAccess, SubgroupOperation, Type, TypeInner};
use naga::{GlobalVariable, Handle, Literal, LocalVariable, Module, ResourceBinding, Scalar, Span};
use registry_core::Faults;

use super::{demote_entry_point, evaluate};

const NOWHERE: Span = Span::UNDEFINED;
/// In the driver's widest vector.
const MOST_LANES: u32 = 16;

pub fn add(module: &mut Module, binding: u32, has_subgroups: bool) {
    let flag = declare_flag(module, binding);
    let word = Type { name: None, inner: TypeInner::Scalar(Scalar::U32) };
    let word = module.types.insert(word, NOWHERE);
    let mut entry = calling_the_original(module);
    if has_subgroups && !module.entry_points[0].workgroup_size[0].is_multiple_of(MOST_LANES) {
        leave_out_padding(&mut entry, word);
    }
    let trips = LocalVariable { name: None, ty: word, init: None };
    let trips = entry.local_variables.append(trips, NOWHERE);

    let Function { expressions, body, .. } = &mut entry;
    let mut value = |block: &mut Block, expression| evaluate(expressions, block, expression);
    let binary = |op, left, right| Expression::Binary { op, left, right };
    let [one, three, fault] = [1, 3, Faults::LOOP_LIMIT.0]
        .map(|number| value(body, Expression::Literal(Literal::U32(number))));
    let flag = value(body, Expression::GlobalVariable(flag));
    let pointer = value(body, Expression::LocalVariable(trips));
    let length = value(body, Expression::ArrayLength(flag));
    let wanted = value(body, binary(BinaryOperator::Add, length, three));

    let (mut trip, mut continuing) = (Block::new(), Block::new());
    let before = value(&mut trip, Expression::Load { pointer });
    let after = value(&mut trip, binary(BinaryOperator::Add, before, one));
    trip.push(Statement::Store { pointer, value: after }, NOWHERE);
    let break_if =
        Some(value(&mut continuing, binary(BinaryOperator::GreaterEqual, after, wanted)));
    body.push(Statement::Loop { body: trip, continuing, break_if }, NOWHERE);

    let made = value(body, Expression::Load { pointer });
    let condition = value(body, binary(BinaryOperator::NotEqual, made, wanted));
    let mut accept = Block::new();
    let pointer = value(&mut accept, Expression::AccessIndex { base: flag, index: 0 });
    let fun = AtomicFunction::InclusiveOr;
    accept.push(Statement::Atomic { pointer, fun, value: fault, result: None }, NOWHERE);
    body.push(Statement::If { condition, accept, reject: Block::new() }, NOWHERE);
    body.push(Statement::Return { value: None }, NOWHERE);
    module.entry_points[0].function = entry;
}

/// Mesa 22.3 pads each row of a workgroup to whole vectors. The extra lanes run too and read zeros, so
/// they can stay in a loop until the budget is spent. A scan gives them 0, which tells them apart.
fn leave_out_padding(entry: &mut Function, word: Handle<Type>) {
    let Function { expressions, body, .. } = entry;
    let accept = std::mem::take(body);
    let [zero, argument] =
        [0, 1].map(|it| evaluate(expressions, body, Expression::Literal(Literal::U32(it))));
    let result = expressions.append(Expression::SubgroupOperationResult { ty: word }, NOWHERE);
    let (op, collective_op) = (SubgroupOperation::Add, CollectiveOperation::InclusiveScan);
    body.push(
        Statement::SubgroupCollectiveOperation { op, collective_op, argument, result },
        NOWHERE,
    );
    let is_real = Expression::Binary { op: BinaryOperator::NotEqual, left: result, right: zero };
    let condition = evaluate(expressions, body, is_real);
    body.push(Statement::If { condition, accept, reject: Block::new() }, NOWHERE);
}

/// Declares `array<atomic<u32>>` at `binding`, and moves the bindings from there on out of its way.
fn declare_flag(module: &mut Module, binding: u32) -> Handle<GlobalVariable> {
    let bindings = module.global_variables.iter_mut().filter_map(|(_, it)| it.binding.as_mut());
    bindings.filter(|at| at.binding >= binding).for_each(|at| at.binding += 1);
    let mut declare = |inner| module.types.insert(Type { name: None, inner }, NOWHERE);
    let base = declare(TypeInner::Atomic(Scalar::U32));
    let flag = GlobalVariable {
        name: None,
        space: AddressSpace::Storage { access: StorageAccess::LOAD | StorageAccess::STORE },
        binding: Some(ResourceBinding { group: 0, binding }),
        ty: declare(TypeInner::Array { base, size: ArraySize::Dynamic, stride: 4 }),
        init: None,
        memory_decorations: naga::MemoryDecorations::empty(),
    };
    module.global_variables.append(flag, NOWHERE)
}

/// The start of a new entry point that calls the original, whose `return`s then lead to the check.
fn calling_the_original(module: &mut Module) -> Function {
    let (function, mut entry) = demote_entry_point(module);
    let arguments = (0..entry.arguments.len() as u32)
        .map(|at| entry.expressions.append(Expression::FunctionArgument(at), NOWHERE))
        .collect();
    entry.body.push(Statement::Call { function, arguments, result: None }, NOWHERE);
    entry
}
