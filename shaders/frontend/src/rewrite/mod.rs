//! Changes to a module that keep its meaning, and that spare a backend or a driver a form which it
//! mishandles.

mod arithmetic;
pub mod axes;
mod bindings;
mod booleans;
mod else_chains;
mod endless_loops;
mod lanes;
mod loop_check;
mod pointers;
mod renumber;
mod wide_bits;

pub use bindings::rebind;
pub use else_chains::flatten_else_chains;
pub use endless_loops::return_after_endless_loops;
pub use lanes::make_lanes_unsigned;
use naga::compact::{KeepUnused, compact};
use naga::{Arena, Block, Expression, Function, Handle, Module, Span, Statement};
pub use pointers::name_shared_variables;

use crate::Shader;

impl Shader<'_> {
    /// The module in a form that naga's own backends can write, and so one that wgpu takes.
    ///
    /// If `fault_binding` is given, the kernel gets the device's fault flag at that binding of group
    /// 0, and the bindings from there on move up by one. It raises
    /// [`Faults::LOOP_LIMIT`](registry_core::Faults::LOOP_LIMIT) if the driver cut a loop short.
    /// That check does better on a device that `has_subgroups`.
    pub fn into_portable(mut self, fault_binding: Option<u32>, has_subgroups: bool) -> Module {
        let Module { functions, entry_points, types, .. } = &mut self.module;
        for (handle, function) in functions.iter_mut() {
            arithmetic::spell_out(function, &self.info[handle], types);
        }
        arithmetic::spell_out(&mut entry_points[0].function, self.info.get_entry_point(0), types);
        booleans::store_as_words(&mut self.module);
        pointers::pass_whole_variables(&mut self.module);
        axes::flatten(&mut self.module);
        compact(&mut self.module, KeepUnused::No);
        if let Some(binding) = fault_binding {
            loop_check::add(&mut self.module, binding, has_subgroups);
        }
        self.module
    }
}

/// Makes the entry point an ordinary function. It gives that, and an empty function with its name and
/// its inputs to put in its place.
fn demote_entry_point(module: &mut Module) -> (Handle<Function>, Function) {
    let mut original = std::mem::take(&mut module.entry_points[0].function);
    let entry = Function {
        name: original.name.take(),
        arguments: original.arguments.clone(),
        ..Function::default()
    };
    original.arguments.iter_mut().for_each(|argument| argument.binding = None);
    (module.functions.append(original, Span::UNDEFINED), entry)
}

/// The blocks directly inside a statement.
fn blocks_of(statement: &mut Statement) -> Vec<&mut Block> {
    match statement {
        Statement::Block(block) => vec![block],
        Statement::If { accept, reject, .. } => vec![accept, reject],
        Statement::Switch { cases, .. } => cases.iter_mut().map(|case| &mut case.body).collect(),
        Statement::Loop { body, continuing, .. } => vec![body, continuing],
        _ => Vec::new(),
    }
}

/// Adds an expression to a function, and evaluates it at the end of `block` if it needs that.
fn evaluate(
    expressions: &mut Arena<Expression>,
    block: &mut Block,
    expression: Expression,
) -> Handle<Expression> {
    let is_always_in_scope = expression.needs_pre_emit();
    let handle = expressions.append(expression, Span::UNDEFINED);
    if !is_always_in_scope {
        block.push(Statement::Emit(naga::Range::new_from_bounds(handle, handle)), Span::UNDEFINED);
    }
    handle
}
