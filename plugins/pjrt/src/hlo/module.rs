//! The text of a module, as it is being written.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Display, Write};

use registry_core::{DType, Faults};

use super::Target;
use super::value::Value;

/// A tensor type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type {
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Type {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.to_vec() }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensor<")?;
        self.shape.iter().try_for_each(|extent| write!(f, "{extent}x"))?;
        write!(f, "{}>", element(self.dtype))
    }
}

/// MLIR's name for an element type.
pub fn element(dtype: DType) -> &'static str {
    match dtype {
        DType::U32 => "ui32",
        DType::U8 => "ui8",
        DType::Bool => "i1",
        other => other.name(),
    }
}

/// Items with commas between them.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// An attribute that is an array of integers.
pub fn array<T: Display>(name: &str, items: impl IntoIterator<Item = T>) -> String {
    let items = list(items);
    format!("{name} = array<i64{}{items}>", if items.is_empty() { "" } else { ": " })
}

/// A number that reaches a module as it runs. Keeping it out of the text lets one executable serve
/// every value of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// This one of the dispatch's scalars.
    Scalar(usize),
    /// An offset that the op spec gives.
    Fixed(u64),
}

/// The body of `@main`. Values are numbered once across all regions, so names never clash.
#[derive(Default)]
pub struct Module {
    pub target: Target,
    body: RefCell<String>,
    types: RefCell<Vec<Type>>,
    words: RefCell<Vec<(Word, usize)>>,
    faults: Cell<Option<usize>>,
    /// Set in a graph, which is compiled for one use and runs fastest with all its numbers known.
    known_scalars: RefCell<Option<Vec<u64>>>,
    wants_tuning: Cell<bool>,
    runtime_zero: Cell<Option<usize>>,
}

impl Module {
    pub fn new(target: Target) -> Self {
        Self { target, ..Self::default() }
    }

    /// A value that the caller defines: an argument of `@main` or of a region.
    pub fn declare(&self, ty: Type) -> Value<'_> {
        let mut types = self.types.borrow_mut();
        types.push(ty);
        Value { module: self, id: types.len() - 1 }
    }

    pub fn type_of(&self, id: usize) -> Type {
        self.types.borrow()[id].clone()
    }

    pub fn line(&self, line: fmt::Arguments<'_>) {
        // Writing to a string can't fail.
        let _ = writeln!(self.body.borrow_mut(), "  {line}");
    }

    /// An op with one result.
    pub fn op(
        &self,
        name: &str,
        operands: &[Value<'_>],
        attributes: &str,
        result: Type,
    ) -> Value<'_> {
        self.op_with(name, operands, &[], attributes, vec![result])[0]
    }

    /// An op with regions, or several results.
    pub fn op_with(
        &self,
        name: &str,
        operands: &[Value<'_>],
        regions: &[String],
        attributes: &str,
        results: Vec<Type>,
    ) -> Vec<Value<'_>> {
        let signature = format!("({}) -> ({})", types(operands), list(&results));
        let results: Vec<_> = results.into_iter().map(|ty| self.declare(ty)).collect();
        let name = if name.contains('.') { name.into() } else { format!("stablehlo.{name}") };
        let regions =
            if regions.is_empty() { String::new() } else { format!(" ({})", list(regions)) };
        let (names, operands) = (list(&results), list(operands));
        self.line(format_args!(
            "{names} = \"{name}\"({operands}){regions} {{{attributes}}} : {signature}"
        ));
        results
    }

    /// The text of a region, whose ops `body` writes.
    pub fn region<'m>(
        &'m self,
        parameters: &[Type],
        body: impl FnOnce(&[Value<'m>]) -> Vec<Value<'m>>,
    ) -> String {
        let outer = self.body.take();
        let parameters: Vec<_> = parameters.iter().map(|ty| self.declare(ty.clone())).collect();
        let results = body(&parameters);
        let ops = self.body.replace(outer);
        let parameters = list(parameters.iter().map(|value| format!("{value}: {}", value.ty())));
        let (names, types) = (list(&results), types(&results));
        format!(
            "{{\n ^bb0({parameters}):\n{ops}  \"stablehlo.return\"({names}) : ({types}) -> ()\n }}"
        )
    }

    /// A 0-d constant, from raw bits.
    pub fn bits(&self, dtype: DType, bits: u64) -> Value<'_> {
        let literal = match dtype {
            DType::Bool => (bits != 0).to_string(),
            DType::I32 => (bits as i32).to_string(),
            DType::I64 => (bits as i64).to_string(),
            DType::U32 | DType::U8 => bits.to_string(),
            _ => format!("0x{bits:X}"),
        };
        let ty = Type::new(dtype, &[]);
        self.op("constant", &[], &format!("value = dense<{literal}> : {ty}"), ty)
    }

    /// The index of each element along `axis`.
    pub fn iota(&self, dtype: DType, shape: &[usize], axis: usize) -> Value<'_> {
        self.op("iota", &[], &format!("iota_dimension = {axis} : i64"), Type::new(dtype, shape))
    }

    /// Makes the words that follow constants, with these scalars.
    pub fn fix_scalars(&self, scalars: &[u64]) {
        self.known_scalars.replace(Some(scalars.to_vec()));
    }

    pub fn words_are_constants(&self) -> bool {
        self.known_scalars.borrow().is_some()
    }

    /// The bits of a scalar, in a graph.
    pub fn known_scalar(&self, position: usize) -> Option<u64> {
        self.known_scalars.borrow().as_ref()?.get(position).copied()
    }

    /// A word, as a 0-d `i64`.
    pub fn word(&self, word: Word) -> Value<'_> {
        if let Some(scalars) = &*self.known_scalars.borrow() {
            return self.bits(DType::I64, word.bits(scalars));
        }
        self.argument_word(word)
    }

    /// A 0-d `i64` of zero, which the compiler doesn't know to be zero, even in a graph.
    pub fn runtime_zero(&self) -> Value<'_> {
        let id = self.runtime_zero.get().unwrap_or_else(|| self.argument_word(Word::Fixed(0)).id);
        self.runtime_zero.set(Some(id));
        Value { module: self, id }
    }

    fn argument_word(&self, word: Word) -> Value<'_> {
        let value = self.declare(Type::new(DType::I64, &[]));
        self.words.borrow_mut().push((word, value.id));
        value
    }

    /// Raises `faults` unless every element of `ok` is true.
    pub fn require<'m>(&'m self, ok: Value<'m>, faults: Faults) {
        let all = ok.reduce("and", self.bits(DType::Bool, 1), &ok.axes());
        let raised = all.select(self.bits(DType::U32, 0), self.bits(DType::U32, faults.0.into()));
        let so_far = self.faults().map_or(raised, |earlier| earlier | raised);
        self.faults.set(Some(so_far.id));
    }

    /// The faults raised so far, as a 0-d `u32`, if any op can raise one.
    pub fn faults(&self) -> Option<Value<'_>> {
        self.faults.get().map(|id| Value { module: self, id })
    }

    /// Marks the module as one that is worth the seconds that autotuning takes.
    pub fn ask_for_tuning(&self) {
        self.wants_tuning.set(true);
    }

    pub fn wants_tuning(&self) -> bool {
        self.wants_tuning.get()
    }

    /// The whole text, and the words that its last argument holds if there are any. An argument's
    /// number is that of the result which takes over its memory.
    pub fn finish(
        &self,
        arguments: &[(Value<'_>, Option<usize>)],
        results: &[Value<'_>],
    ) -> (String, Vec<Word>) {
        let mut parameters: Vec<_> = arguments
            .iter()
            .map(|(value, alias)| match alias {
                Some(result) => {
                    format!("{value}: {} {{tf.aliasing_output = {result} : i32}}", value.ty())
                }
                None => format!("{value}: {}", value.ty()),
            })
            .collect();
        let (ops, words) = (self.body.take(), self.words.take());
        if !words.is_empty() {
            let packed = self.declare(Type::new(DType::I64, &[words.len()]));
            parameters.push(format!("{packed}: {}", packed.ty()));
            for (position, &(_, id)) in words.iter().enumerate() {
                let (one, word) = (packed.slice(0, position, 1), Value { module: self, id });
                self.line(format_args!(
                    "{word} = \"stablehlo.reshape\"({one}) : (tensor<1xi64>) -> tensor<i64>"
                ));
            }
        }
        let (parameters, prologue) = (list(parameters), self.body.take());
        let (names, types) = (list(results), types(results));
        let text = format!(
            "module @registry {{\nfunc.func @main({parameters}) -> ({types}) {{\n{prologue}{ops}  \
             return {names} : {types}\n}}\n}}\n"
        );
        (text, words.into_iter().map(|(word, _)| word).collect())
    }
}

impl Word {
    /// Its value, given a dispatch's scalars. The host has checked that there are enough.
    pub fn bits(self, scalars: &[u64]) -> u64 {
        match self {
            Self::Scalar(position) => scalars[position],
            Self::Fixed(bits) => bits,
        }
    }
}

fn types(values: &[Value<'_>]) -> String {
    list(values.iter().map(|value| value.ty()))
}
