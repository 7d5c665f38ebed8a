//! Rewrites calls that pass a pointer to a part of a variable.
//!
//! WGSL allows `f(&v[i].x)`. SPIR-V takes only a pointer to a whole variable as an argument, and
//! naga's writer panics on any other. So the call goes to a copy of `f` that takes `&v` and `i`, and
//! forms the pointer itself. Unlike copying the part in and out, that keeps the meaning when two
//! arguments point at the same place.

use naga::{AddressSpace, Scalar, Statement, Type, TypeInner};
use naga::{Arena, Block, Expression, Function, FunctionArgument, Handle, Module, Span};
use rustc_hash::FxHashMap;

use super::renumber::renumber;
use super::{blocks_of, evaluate};

/// The way from a variable to the part that an argument points at.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Path {
    argument: usize,
    /// The type of a pointer to the whole variable.
    root: Handle<Type>,
    /// Each accessor. `None` is an index that the caller passes as a further `u32` argument.
    steps: Vec<Option<u32>>,
}

pub fn pass_whole_variables(module: &mut Module) {
    let originals = module.functions.take();
    let word = Type { name: None, inner: TypeInner::Scalar(Scalar::U32) };
    let word = module.types.insert(word, Span::UNDEFINED);
    let mut entry = std::mem::take(&mut module.entry_points[0].function);
    Pass { module, originals, word, copies: FxHashMap::default() }.function(&mut entry);
    module.entry_points[0].function = entry;
}

struct Pass<'a> {
    /// Its functions are the copies. A callee is finished before its caller, as naga requires.
    module: &'a mut Module,
    originals: Arena<Function>,
    word: Handle<Type>,
    copies: FxHashMap<(Handle<Function>, Vec<Path>), Handle<Function>>,
}

impl Pass<'_> {
    fn function(&mut self, function: &mut Function) {
        let mut body = std::mem::take(&mut function.body);
        self.block(function, &mut body);
        function.body = body;
    }

    fn block(&mut self, caller: &mut Function, block: &mut Block) {
        for (mut statement, span) in std::mem::take(block).span_into_iter() {
            if let Statement::Call { function, arguments, result } = &mut statement {
                let paths = (0..arguments.len())
                    .filter_map(|at| self.pass_root(caller, block, arguments, at))
                    .collect();
                *function = self.copy(*function, paths);
                if let Some(result) = *result {
                    caller.expressions[result] = Expression::CallResult(*function);
                }
            }
            blocks_of(&mut statement).into_iter().for_each(|inner| self.block(caller, inner));
            block.push(statement, span);
        }
    }

    /// If argument `at` points at a part of a variable, passes the variable in its place, and adds
    /// the indices to the end of `arguments`.
    fn pass_root(
        &mut self,
        caller: &mut Function,
        block: &mut Block,
        arguments: &mut Vec<Handle<Expression>>,
        at: usize,
    ) -> Option<Path> {
        let (mut root, mut steps, mut indices) = (arguments[at], Vec::new(), Vec::new());
        loop {
            match caller.expressions[root] {
                Expression::Access { base, index } => {
                    steps.push(None);
                    indices.push(index);
                    root = base;
                }
                Expression::AccessIndex { base, index } => {
                    steps.push(Some(index));
                    root = base;
                }
                _ => break,
            }
        }
        if steps.is_empty() {
            return None;
        }
        let inner = match caller.expressions[root] {
            Expression::LocalVariable(local) => {
                let base = caller.local_variables[local].ty;
                TypeInner::Pointer { base, space: AddressSpace::Function }
            }
            Expression::GlobalVariable(global) => {
                let global = &self.module.global_variables[global];
                TypeInner::Pointer { base: global.ty, space: global.space }
            }
            Expression::FunctionArgument(position) => {
                self.module.types[caller.arguments[position as usize].ty].inner.clone()
            }
            _ => return None,
        };
        // Accessors of any other argument give a value.
        inner.pointer_space()?;

        arguments[at] = root;
        for expr in indices.into_iter().rev() {
            let index = match caller.expressions[expr] {
                Expression::Literal(naga::Literal::U32(_)) => expr,
                _ => {
                    let index = Expression::As { expr, target: Scalar::U32 };
                    evaluate(&mut caller.expressions, block, index)
                }
            };
            arguments.push(index);
        }
        steps.reverse();
        let root = self.module.types.insert(Type { name: None, inner }, Span::UNDEFINED);
        Some(Path { argument: at, root, steps })
    }

    fn copy(&mut self, original: Handle<Function>, paths: Vec<Path>) -> Handle<Function> {
        let key = (original, paths);
        if let Some(&copy) = self.copies.get(&key) {
            return copy;
        }
        let mut function = self.originals[original].clone();
        if !key.1.is_empty() {
            self.follow(&mut function, &key.1);
        }
        self.function(&mut function);
        let copy = self.module.functions.append(function, self.originals.get_span(original));
        self.copies.insert(key, copy);
        copy
    }

    /// Makes `function` take whole variables and indices, and begin by following `paths`.
    fn follow(&self, function: &mut Function, paths: &[Path]) {
        let (mut expressions, mut prologue) = (Arena::new(), Block::new());
        let mut value = |expression| evaluate(&mut expressions, &mut prologue, expression);
        let mut pointers = FxHashMap::default();
        for path in paths {
            function.arguments[path.argument].ty = path.root;
            let mut base = value(Expression::FunctionArgument(path.argument as u32));
            for &step in &path.steps {
                base = match step {
                    Some(index) => value(Expression::AccessIndex { base, index }),
                    None => {
                        let position = function.arguments.len() as u32;
                        let index = FunctionArgument { name: None, ty: self.word, binding: None };
                        function.arguments.push(index);
                        let index = value(Expression::FunctionArgument(position));
                        value(Expression::Access { base, index })
                    }
                };
            }
            pointers.insert(path.argument as u32, base);
        }
        renumber(function, expressions, |expression| match expression {
            Expression::FunctionArgument(position) => pointers.get(position).copied(),
            _ => None,
        });
        function.body.splice(0..0, prologue);
    }
}
