//! Measures an entry point as a driver will see it, with every call inlined.
//!
//! A function that calls another twice doubles it, so a short source can stand for more code than
//! any compiler will finish. Each function is measured once, callees first.

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{AddressSpace, ArraySize, Block, Expression, Function, Handle, Module, Span};
use naga::{Statement, Type, TypeInner};

use crate::{Error, limits};

/// A variable of up to this size, that of the largest matrix, is taken to live in registers.
const REGISTER_BYTES: u64 = 128;
/// An operation on a whole array or struct counts once for each this many scalars.
const SCALARS_PER_OPERATION: u64 = 4;

/// How large a function is with its calls inlined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// Its statements and expressions.
    pub operations: u64,
    /// Those of its operations that read or write a storage buffer or workgroup memory.
    pub accesses: u64,
    /// How deeply its blocks and calls nest.
    pub nesting: usize,
    /// How deeply its branches nest once a compiler has removed early exits, which it does by moving
    /// the statements that follow one into a branch of their own.
    pub branch_depth: usize,
    /// How deeply its loops nest.
    pub loop_depth: usize,
    /// The most bytes of arrays and structs that it holds in variables at a time.
    pub local_bytes: u64,
    /// The bytes of the largest constant or other value that it indexes at run time. A compiler may
    /// copy that to a variable.
    pub indexed_value_bytes: u64,
}

impl Size {
    /// Measures the module's one entry point, and refuses it if it is over a limit.
    pub(crate) fn of(source: &str, module: &Module, info: &ModuleInfo) -> Result<Self, Error> {
        let mut meter = Meter { source, module, scalars: Vec::new(), functions: Vec::new() };
        for (_, ty) in module.types.iter() {
            meter.scalars.push(meter.scalars_in(&ty.inner));
        }
        // A function that is over a limit matters only if the entry point calls it.
        for (handle, function) in module.functions.iter() {
            meter.functions.push(meter.function(function, &info[handle], 0));
        }
        let (entry, uses) = (&module.entry_points[0].function, info.get_entry_point(0));
        let mut private_bytes = 0;
        for (handle, global) in module.global_variables.iter() {
            if global.space == AddressSpace::Private && !uses[handle].is_empty() {
                private_bytes += meter.memory_bytes(global.ty);
                let size = Self { local_bytes: private_bytes, ..Self::default() };
                meter.check(&size, module.global_variables.get_span(handle))?;
            }
        }
        meter.function(entry, uses, private_bytes)
    }
}

/// Refuses types that nest so deeply that walking them could overflow a stack.
pub(crate) fn check_types(source: &str, module: &Module) -> Result<(), Error> {
    let mut depths: Vec<usize> = Vec::new();
    for (handle, ty) in module.types.iter() {
        let depth = match &ty.inner {
            TypeInner::Array { base, .. } | TypeInner::BindingArray { base, .. } => {
                depths[base.index()] + 1
            }
            TypeInner::Struct { members, .. } => {
                members.iter().map(|member| depths[member.ty.index()]).max().unwrap_or(0) + 1
            }
            _ => 0,
        };
        if depth > limits::TYPE_DEPTH {
            let message = format!("arrays and structs nest more than {} deep", limits::TYPE_DEPTH);
            return Err(Error::at(source, module.types.get_span(handle), message));
        }
        depths.push(depth);
    }
    Ok(())
}

struct Meter<'a> {
    source: &'a str,
    module: &'a Module,
    /// The scalars in each type.
    scalars: Vec<u64>,
    functions: Vec<Result<Size, Error>>,
}

/// Where a block lies in its function.
#[derive(Clone, Copy)]
struct Place<'a> {
    info: &'a FunctionInfo,
    /// Whether a `break` here leaves a `switch`, as opposed to a loop.
    in_switch: bool,
    nesting: usize,
    branches: usize,
    loops: usize,
    /// The bytes of the function's own variables.
    local_bytes: u64,
}

impl Meter<'_> {
    fn scalars_in(&self, ty: &TypeInner) -> u64 {
        match *ty {
            TypeInner::Vector { size, .. } => size as u64,
            TypeInner::Matrix { columns, rows, .. } => columns as u64 * rows as u64,
            TypeInner::Array { base, size: ArraySize::Constant(count), .. } => {
                self.scalars[base.index()].saturating_mul(count.get().into())
            }
            TypeInner::Struct { ref members, .. } => {
                members.iter().fold(0, |sum, it| self.scalars[it.ty.index()].saturating_add(sum))
            }
            _ => 1,
        }
    }

    fn memory_bytes(&self, ty: Handle<Type>) -> u64 {
        let bytes = self.module.types[ty].inner.try_size(self.module.to_ctx());
        Some(bytes.unwrap_or(u32::MAX).into()).filter(|&bytes| bytes > REGISTER_BYTES).unwrap_or(0)
    }

    fn is_shared(&self, info: &FunctionInfo, pointer: Handle<Expression>) -> bool {
        let space = info[pointer].ty.inner_with(&self.module.types).pointer_space();
        matches!(space, Some(AddressSpace::Storage { .. } | AddressSpace::WorkGroup))
    }

    fn check(&self, size: &Size, span: Span) -> Result<(), Error> {
        let message = if size.operations > limits::OPERATIONS {
            let limit = limits::OPERATIONS;
            format!("the kernel is too large with its calls inlined: over {limit} operations")
        } else if size.nesting > limits::NESTING {
            format!("blocks and calls nest more than {} deep", limits::NESTING)
        } else if size.local_bytes > limits::LOCAL_BYTES {
            format!(
                "function and private variables take {} bytes an invocation; the limit is {}",
                size.local_bytes,
                limits::LOCAL_BYTES
            )
        } else {
            return Ok(());
        };
        Err(Error::at(self.source, span, message))
    }

    fn function(
        &self,
        function: &Function,
        info: &FunctionInfo,
        private_bytes: u64,
    ) -> Result<Size, Error> {
        let mut size = Size { local_bytes: private_bytes, ..Size::default() };
        for (handle, local) in function.local_variables.iter() {
            size.local_bytes += self.memory_bytes(local.ty);
            self.check(&size, function.local_variables.get_span(handle))?;
        }
        for (handle, expression) in function.expressions.iter() {
            let span = function.expressions.get_span(handle);
            let scalars = match info[handle].ty.handle() {
                Some(ty) => self.scalars[ty.index()],
                None => 1,
            };
            // A constant table is indexed where it lies.
            let is_table = matches!(expression, Expression::Constant(_));
            if scalars > limits::VALUE_SCALARS && !is_table {
                let limit = limits::VALUE_SCALARS;
                let message = format!("one value holds {scalars} scalars; the limit is {limit}");
                return Err(Error::at(self.source, span, message));
            }
            if let Expression::Load { pointer } = *expression {
                size.accesses += u64::from(self.is_shared(info, pointer));
            }
            if let Expression::Access { base, .. } = *expression
                && let Some(ty) = info[base].ty.handle()
            {
                size.indexed_value_bytes = size.indexed_value_bytes.max(self.memory_bytes(ty));
            }
            let per_operation = if is_table { 64 } else { SCALARS_PER_OPERATION };
            size.operations += scalars.div_ceil(per_operation);
            self.check(&size, span)?;
        }
        let place = Place {
            info,
            in_switch: false,
            nesting: 0,
            branches: 0,
            loops: 0,
            local_bytes: size.local_bytes,
        };
        self.block(&function.body, place, &mut size)?;
        Ok(size)
    }

    /// Adds `block` to `size`, and says whether it has an early exit.
    fn block(&self, block: &Block, mut place: Place<'_>, size: &mut Size) -> Result<Exits, Error> {
        place.nesting += 1;
        size.nesting = size.nesting.max(place.nesting);
        size.branch_depth = size.branch_depth.max(place.branches);
        size.loop_depth = size.loop_depth.max(place.loops);
        let mut exits = Exits::default();
        for (statement, &span) in block.span_iter() {
            size.operations += u64::from(!matches!(statement, Statement::Emit(_)));
            size.branch_depth = size.branch_depth.max(place.branches);
            let found = self.statement(statement, place, size)?;
            self.check(size, span)?;
            let is_jump = matches!(
                statement,
                Statement::Return { .. } | Statement::Continue | Statement::Break
            );
            place.branches += usize::from(found.deepens(&place) && !is_jump);
            exits = exits.or(found);
        }
        Ok(exits)
    }

    fn statement(
        &self,
        statement: &Statement,
        place: Place<'_>,
        size: &mut Size,
    ) -> Result<Exits, Error> {
        let branch = Place { branches: place.branches + 1, ..place };
        Ok(match statement {
            Statement::Block(block) => self.block(block, place, size)?,
            Statement::If { accept, reject, .. } => {
                self.block(accept, branch, size)?.or(self.block(reject, branch, size)?)
            }
            Statement::Switch { cases, .. } => {
                // A `switch` is compiled as one `if` after another.
                let (mut exits, mut inside) =
                    (Exits::default(), Place { in_switch: true, ..branch });
                for case in cases {
                    size.operations += 1;
                    let found = Exits { breaks: false, ..self.block(&case.body, inside, size)? };
                    inside.branches += usize::from(found.deepens(&place));
                    exits = exits.or(found);
                }
                exits
            }
            Statement::Loop { body, continuing, .. } => {
                let inside = Place { loops: place.loops + 1, in_switch: false, ..place };
                let exits = self.block(body, inside, size)?;
                self.block(continuing, inside, size)?;
                Exits { continues: false, ..exits }
            }
            Statement::Call { function, .. } => {
                let callee = self.functions[function.index()].clone()?;
                size.operations += callee.operations;
                size.accesses += callee.accesses;
                size.indexed_value_bytes = size.indexed_value_bytes.max(callee.indexed_value_bytes);
                size.nesting = size.nesting.max(place.nesting + callee.nesting);
                size.branch_depth = size.branch_depth.max(place.branches + callee.branch_depth);
                size.loop_depth = size.loop_depth.max(place.loops + callee.loop_depth);
                size.local_bytes = size.local_bytes.max(place.local_bytes + callee.local_bytes);
                Exits::default()
            }
            Statement::Store { pointer, .. } | Statement::Atomic { pointer, .. } => {
                size.accesses += u64::from(self.is_shared(place.info, *pointer));
                Exits::default()
            }
            Statement::Return { .. } => Exits { returns: true, ..Exits::default() },
            Statement::Continue => Exits { continues: true, ..Exits::default() },
            Statement::Break => Exits { breaks: place.in_switch, ..Exits::default() },
            _ => Exits::default(),
        })
    }
}

/// The ways in which a statement can skip those that follow it.
#[derive(Clone, Copy, Default)]
struct Exits {
    returns: bool,
    continues: bool,
    /// Whether it can leave a `switch`. Leaving a loop adds no nesting.
    breaks: bool,
}

impl Exits {
    fn or(self, other: Self) -> Self {
        Self {
            returns: self.returns || other.returns,
            continues: self.continues || other.continues,
            breaks: self.breaks || other.breaks,
        }
    }

    /// Whether what follows goes into a branch. Inside a loop, a `return` becomes a `break`.
    fn deepens(self, place: &Place<'_>) -> bool {
        self.continues || self.breaks || self.returns && place.loops == 0
    }
}
