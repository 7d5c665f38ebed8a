//! Changes to a module that keep its meaning, and that spare a backend or a driver a form which it
//! mishandles.

mod else_chains;
mod loop_check;
mod pointers;
mod renumber;

pub use else_chains::flatten_else_chains;
use naga::compact::{KeepUnused, compact};
use naga::{Arena, Block, Expression, Handle, Module, Span, Statement};

use crate::Shader;

impl Shader<'_> {
    /// The module in a form that naga's own backends can write, and so one that wgpu takes.
    ///
    /// If `fault_binding` is given, the kernel gets the device's fault flag at that binding of group
    /// 0, and the bindings from there on move up by one. It raises
    /// [`Faults::LOOP_LIMIT`](registry_core::Faults::LOOP_LIMIT) if the driver cut a loop short.
    pub fn into_portable(mut self, fault_binding: Option<u32>) -> Module {
        pointers::pass_whole_variables(&mut self.module);
        compact(&mut self.module, KeepUnused::No);
        if let Some(binding) = fault_binding {
            loop_check::add(&mut self.module, binding);
        }
        self.module
    }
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
