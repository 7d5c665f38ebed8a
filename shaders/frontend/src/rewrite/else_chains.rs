//! Turns a long `else if` chain into a sequence.
//!
//! In naga's module each `else if` lies inside the branch before it, so a chain is as deep as it is
//! long. Drivers handle only so much nesting, and every walk of the module recurses through it.
//!
//! ```text
//! if a { A }                 pending = true;
//! else if b { B }     =>     if a { pending = false; A }
//! else { C }                 if pending { if b { pending = false; B } }
//!                            if pending { C }
//! ```

use naga::{Block, Expression, Function, Handle, Literal, LocalVariable, Module, Scalar, Span};
use naga::{Statement, Type, TypeInner, UniqueArena};

use super::{blocks_of, evaluate};

/// A chain that ends no deeper than this is left as it is, since that form compiles best.
const KEPT_DEPTH: usize = 16;

pub fn flatten_else_chains(module: &mut Module) {
    let functions = module.functions.iter_mut().map(|(_, function)| function);
    for function in functions.chain(module.entry_points.iter_mut().map(|it| &mut it.function)) {
        let mut body = std::mem::take(&mut function.body);
        let mut pass = Pass { types: &mut module.types, function, has_changed: false };
        pass.block(&mut body, 0);
        // A backend can no longer see that every path returns.
        if let (true, Some(result)) = (pass.has_changed, &function.result)
            && !matches!(body.last(), Some(Statement::Return { .. }))
        {
            let zero = Expression::ZeroValue(result.ty);
            let value = Some(function.expressions.append(zero, Span::UNDEFINED));
            body.push(Statement::Return { value }, Span::UNDEFINED);
        }
        function.body = body;
    }
}

struct Pass<'a> {
    types: &'a mut UniqueArena<Type>,
    function: &'a mut Function,
    has_changed: bool,
}

impl Pass<'_> {
    fn block(&mut self, block: &mut Block, depth: usize) {
        for (statement, span) in block.span_iter_mut() {
            if let Statement::If { reject, .. } = statement {
                let links = self.links(reject, KEPT_DEPTH);
                if links > 0 && depth + links >= KEPT_DEPTH {
                    let chain = std::mem::replace(statement, Statement::Break);
                    let span = span.map_or(Span::UNDEFINED, |span| *span);
                    *statement = Statement::Block(self.flattened(chain, span));
                }
            }
            blocks_of(statement).into_iter().for_each(|inner| self.block(inner, depth + 1));
        }
    }

    /// How many `else if`s begin with the branch `reject`, counting no further than `most`.
    fn links(&self, reject: &Block, most: usize) -> usize {
        match reject.split_last() {
            Some((Statement::If { reject, .. }, before))
                if most > 0 && !before.iter().any(|statement| self.declares(statement)) =>
            {
                1 + self.links(reject, most - 1)
            }
            _ => 0,
        }
    }

    /// Whether later statements may use a value of this one. They would no longer be in its scope.
    fn declares(&self, statement: &Statement) -> bool {
        let is_named = |handle| self.function.named_expressions.contains_key(&handle);
        match *statement {
            Statement::Emit(ref range) => range.clone().any(is_named),
            Statement::Call { result, .. } | Statement::Atomic { result, .. } => {
                result.is_some_and(is_named)
            }
            // A condition has these where it uses `&&` or `||`.
            Statement::If { .. } | Statement::Store { .. } => false,
            Statement::WorkGroupUniformLoad { result, .. }
            | Statement::SubgroupBallot { result, .. }
            | Statement::SubgroupGather { result, .. }
            | Statement::SubgroupCollectiveOperation { result, .. } => is_named(result),
            _ => true,
        }
    }

    fn flattened(&mut self, chain: Statement, span: Span) -> Block {
        self.has_changed = true;
        let ty =
            self.types.insert(Type { name: None, inner: TypeInner::Scalar(Scalar::BOOL) }, span);
        let variable = LocalVariable { name: None, ty, init: None };
        let variable = self.function.local_variables.append(variable, span);
        let pending = self.function.expressions.append(Expression::LocalVariable(variable), span);

        let mut sequence = self.assignment(pending, true);
        let mut link = Block::new();
        link.push(chain, span);
        loop {
            let mut next = None;
            if let Some(Statement::If { accept, reject, .. }) = link.last_mut() {
                accept.splice(0..0, self.assignment(pending, false));
                next = Some(std::mem::take(reject));
            }
            self.push_if_pending(&mut sequence, pending, link, span);
            link = next.unwrap_or_default();
            if self.links(&link, 1) == 0 {
                self.push_if_pending(&mut sequence, pending, link, span);
                return sequence;
            }
        }
    }

    fn assignment(&mut self, pointer: Handle<Expression>, value: bool) -> Block {
        let value = Expression::Literal(Literal::Bool(value));
        let value = self.function.expressions.append(value, Span::UNDEFINED);
        Block::from_vec(vec![Statement::Store { pointer, value }])
    }

    fn push_if_pending(
        &mut self,
        to: &mut Block,
        pointer: Handle<Expression>,
        accept: Block,
        span: Span,
    ) {
        let condition = evaluate(&mut self.function.expressions, to, Expression::Load { pointer });
        to.push(Statement::If { condition, accept, reject: Block::new() }, span);
    }
}
