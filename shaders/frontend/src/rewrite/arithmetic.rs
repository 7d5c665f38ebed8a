//! Builds the operations that naga or a driver gets wrong from simpler ones.

use naga::BinaryOperator::{self, *};
use naga::MathFunction::{
    self, Ceil, ExtractBits, Floor, InsertBits, Min, Round, Unpack4xI8, Unpack4xU8,
};
use naga::valid::FunctionInfo;
use naga::{
    Arena, Expression, Function, Handle, Literal, Scalar, Span, Type, TypeInner, UniqueArena,
    VectorSize,
};

use super::renumber::renumber;

type Id = Handle<Expression>;

/// They go first in each function, where no `Emit` covers them. Compacting drops the unused ones.
const LITERALS: [Literal; 10] = {
    use Literal::{F64, I32, U32};
    [U32(0), U32(8), U32(15), U32(16), U32(24), U32(31), U32(32), U32(63), I32(0), F64(0.5)]
};

pub fn spell_out(function: &mut Function, info: &FunctionInfo, types: &mut UniqueArena<Type>) {
    let inner = TypeInner::Vector { size: VectorSize::Quad, scalar: Scalar::U32 };
    let four_words = types.insert(Type { name: None, inner }, Span::UNDEFINED);
    let shape = |id: Id| info[id].ty.inner_with(types).vector_size_and_scalar();
    let converted = |(_, expression): (Id, &Expression)| match *expression {
        Expression::As { expr, .. } => shape(expr).map(|(_, scalar)| scalar),
        _ => None,
    };
    let converted: Vec<_> = function.expressions.iter().map(converted).collect();
    let mut first = Arena::new();
    let literals = LITERALS.map(|it| first.append(Expression::Literal(it), Span::UNDEFINED));
    renumber(function, first, |old, expression, expressions| {
        let (size, scalar) = shape(old)?;
        let mut b = Builder { expressions, literals, size, scalar };
        *expression = match *expression {
            // SPIR-V leaves a shift by the type's width or more undefined, and naga passes it on.
            Expression::Binary { op: op @ (ShiftLeft | ShiftRight), left, right }
                if !b.is_literal(right) =>
            {
                let mask = b.splat(b.literal(Literal::U32(u32::from(scalar.width) * 8 - 1)));
                Expression::Binary { op, left, right: b.binary(And, right, mask) }
            }
            // naga's SPIR-V fills the new bits by the target's sign, and not by the source's.
            Expression::As { expr, target } => {
                let wide = match (converted[old.index()]?, target) {
                    (Scalar::U32, Scalar::I64) => Scalar::U64,
                    (Scalar::I32, Scalar::U64) => Scalar::I64,
                    _ => return None,
                };
                Expression::As { expr: b.add(Expression::As { expr, target: wide }), target }
            }
            Expression::Math { fun: Round, arg, .. } if scalar == Scalar::F64 => b.round(arg),
            Expression::Math { fun: Unpack4xI8 | Unpack4xU8, arg, .. } => b.unpack(arg, four_words),
            Expression::Math { fun: ExtractBits, arg, arg1, arg2, .. } => {
                let field = b.moving_field(arg1?, arg2?)?;
                b.extract(arg, field)
            }
            Expression::Math { fun: InsertBits, arg, arg1, arg2, arg3 } => {
                let field = b.moving_field(arg2?, arg3?)?;
                b.insert(arg, arg1?, field)
            }
            _ => return None,
        };
        None
    });
}

/// Adds the operands of an expression whose type has this size and scalar.
struct Builder<'a> {
    expressions: &'a mut Arena<Expression>,
    literals: [Id; LITERALS.len()],
    size: Option<VectorSize>,
    scalar: Scalar,
}

/// Where a bit field lies in a word. The first two are counts for shifts.
#[derive(Clone, Copy)]
struct Field {
    start: Id,
    /// How many bits of the word are not the field's.
    spare: Id,
    is_empty: Id,
}

impl Builder<'_> {
    /// Without AVX-512, llvmpipe's own `round` of an `f64` takes 1.5 to 1.
    fn round(&mut self, x: Id) -> Expression {
        let half = self.splat(self.literal(Literal::F64(0.5)));
        let (below, above) = (self.math(Floor, x, None), self.math(Ceil, x, None));
        let (excess, halved) =
            (self.binary(Subtract, x, below), self.binary(Multiply, below, half));
        let whole = self.math(Floor, halved, None);
        let is_tie = self.binary(Equal, excess, half);
        let is_odd = self.binary(NotEqual, halved, whole);
        let is_past = self.binary(Greater, excess, half);
        let ties_up = self.binary(And, is_tie, is_odd);
        let condition = self.binary(InclusiveOr, is_past, ties_up);
        Expression::Select { condition, accept: above, reject: below }
    }

    /// A field of a 32-bit word, unless literals give its place. NVIDIA's compiler takes such
    /// a field of a word that all lanes share for uniform, even where they differ in its place.
    fn moving_field(&mut self, offset: Id, count: Id) -> Option<Field> {
        if self.scalar.width != 4 || (self.is_literal(offset) && self.is_literal(count)) {
            return None;
        }
        let [zero, last, width] = [0, 31, 32].map(|it| self.literal(Literal::U32(it)));
        let start = self.math(Min, offset, Some(width));
        let room = self.binary(Subtract, width, start);
        let count = self.math(Min, count, Some(room));
        let spare = self.binary(Subtract, width, count);
        let [start, spare] = [start, spare].map(|it| {
            let wrapped = self.binary(And, it, last);
            self.splat(wrapped)
        });
        Some(Field { start, spare, is_empty: self.binary(Equal, count, zero) })
    }

    fn extract(&mut self, word: Id, Field { start, spare, is_empty }: Field) -> Expression {
        let lowest = self.binary(ShiftRight, word, start);
        let highest = self.binary(ShiftLeft, lowest, spare);
        let zero = if self.scalar == Scalar::I32 { Literal::I32(0) } else { Literal::U32(0) };
        let (accept, reject) =
            (self.splat(self.literal(zero)), self.binary(ShiftRight, highest, spare));
        Expression::Select { condition: is_empty, accept, reject }
    }

    fn insert(&mut self, word: Id, new: Id, Field { start, spare, is_empty }: Field) -> Expression {
        // These are the bits that change. They are cut to size as `u32`, so that no sign fills in.
        let lowest = self.binary(ShiftRight, word, start);
        let changes = self.binary(ExclusiveOr, lowest, new);
        let highest = self.binary(ShiftLeft, changes, spare);
        let highest = self.add(Expression::As { expr: highest, target: Scalar::U32 });
        let cut = self.binary(ShiftRight, highest, spare);
        let placed = self.binary(ShiftLeft, cut, start);
        let placed = self.add(Expression::As { expr: placed, target: self.scalar });
        let reject = self.binary(ExclusiveOr, word, placed);
        Expression::Select { condition: is_empty, accept: word, reject }
    }

    /// naga casts the word to four bytes. NVIDIA's compiler gets that wrong where it knows that some
    /// of them are zero, as in `x >> 24`.
    fn unpack(&mut self, word: Id, four_words: Handle<Type>) -> Expression {
        let above = [24, 16, 8, 0].map(|bits| self.literal(Literal::U32(bits)));
        let counts = self.add(Expression::Compose { ty: four_words, components: above.into() });
        let word = self.add(Expression::As { expr: word, target: self.scalar });
        let words = self.splat(word);
        let highest = self.binary(ShiftLeft, words, counts);
        Expression::Binary { op: ShiftRight, left: highest, right: self.splat(above[0]) }
    }

    fn is_literal(&self, id: Id) -> bool {
        matches!(self.expressions[id], Expression::Literal(_))
    }

    fn literal(&self, value: Literal) -> Id {
        self.literals[LITERALS.iter().position(|it| *it == value).expect("a listed literal")]
    }

    fn splat(&mut self, value: Id) -> Id {
        self.size.map_or(value, |size| self.add(Expression::Splat { size, value }))
    }

    fn binary(&mut self, op: BinaryOperator, left: Id, right: Id) -> Id {
        self.add(Expression::Binary { op, left, right })
    }

    fn math(&mut self, fun: MathFunction, arg: Id, arg1: Option<Id>) -> Id {
        self.add(Expression::Math { fun, arg, arg1, arg2: None, arg3: None })
    }

    fn add(&mut self, expression: Expression) -> Id {
        self.expressions.append(expression, Span::UNDEFINED)
    }
}
