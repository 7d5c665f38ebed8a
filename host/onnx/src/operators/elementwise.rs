//! Arithmetic, comparisons and logic, element by element.

use registry_core::DType;
use registry_runtime::Tensor;

use super::call::required;
use super::cast::{halved, ordered};
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::Result;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Abs", "", |c| {
        if c.element(0)? == ElementType::U64 { c.values(0) } else { same(c, "abs") }
    })
    .with_u64(),
    operator("Acos", "", |c| same(c, "acos")),
    operator("Acosh", "", |c| same(c, "acosh")),
    operator("Asin", "", |c| same(c, "asin")),
    operator("Asinh", "", |c| same(c, "asinh")),
    operator("Atan", "", |c| same(c, "atan")),
    operator("Atanh", "", |c| same(c, "atanh")),
    operator("Ceil", "", |c| same(c, "ceil")),
    operator("Cos", "", |c| same(c, "cos")),
    operator("Cosh", "", |c| same(c, "cosh")),
    operator("Erf", "", |c| same(c, "erf")),
    operator("Exp", "", |c| same(c, "exp")),
    operator("Expm1", "", |c| same(c, "expm1")),
    operator("Floor", "", |c| same(c, "floor")),
    operator("Log", "", |c| same(c, "log")),
    operator("Log1p", "", |c| same(c, "log1p")),
    operator("Neg", "", |c| same(c, "neg")),
    operator("Reciprocal", "", |c| c.give(op!("div", 1, c.tensor(0)?))),
    operator("Round", "", |c| same(c, "round")),
    operator("Sign", "", |c| same(c, "sign")),
    operator("Sin", "", |c| same(c, "sin")),
    operator("Sinh", "", |c| same(c, "sinh")),
    operator("Sqrt", "", |c| same(c, "sqrt")),
    operator("Tan", "", |c| same(c, "tan")),
    operator("Tanh", "", |c| same(c, "tanh")),
    operator("IsNaN", "", |c| c.give_as(ElementType::BOOL, op!("isnan", c.tensor(0)?))),
    operator("IsInf", "detect_negative detect_positive", is_inf),
    operator("Add", "", |c| same(c, "add")).with_u64(),
    operator("Sub", "", |c| same(c, "sub")).with_u64(),
    operator("Mul", "", |c| same(c, "mul")).with_u64(),
    operator("Div", "", |c| match c.element(0)? {
        ElementType::U64 => c.give(unsigned_quotient(&c.tensor(0)?, &c.tensor(1)?)?),
        _ => same(c, "div"),
    })
    .with_u64(),
    operator("Mod", "fmod=0|1", remainder).exact(),
    operator("Pow", "", power),
    operator("Sum", "", |c| c.give(combined(c, "add")?)),
    operator("Mean", "", |c| c.give(op!("div", combined(c, "add")?, c.inputs.len()))),
    operator("Max", "", |c| c.give(combined(c, "maximum")?)).exact(),
    operator("Min", "", |c| c.give(combined(c, "minimum")?)).exact(),
    operator("Clip", "min max", clip).exact(),
    operator("Equal", "", |c| compare(c, "eq")).exact(),
    operator("Greater", "", |c| compare(c, "gt")).exact(),
    operator("GreaterOrEqual", "", |c| compare(c, "ge")).exact(),
    operator("Less", "", |c| compare(c, "lt")).exact(),
    operator("LessOrEqual", "", |c| compare(c, "le")).exact(),
    operator("And", "", |c| same(c, "mul")),
    operator("Or", "", |c| same(c, "add")),
    operator("Xor", "", |c| same(c, "ne")),
    operator("Not", "", |c| c.give(map!("!a", c.tensor(0)?))).since(1),
    operator("Where", "", |c| {
        c.give_as(c.element(1)?, c.tensor(0)?.select(&c.tensor(1)?, &c.tensor(2)?)?)
    })
    .exact(),
    operator("BitwiseAnd", "", |c| same(c, "bitwise_and")).exact(),
    operator("BitwiseOr", "", |c| same(c, "bitwise_or")).exact(),
    operator("BitwiseXor", "", |c| same(c, "bitwise_xor")).exact(),
    operator("BitwiseNot", "", |c| same(c, "bitwise_not")).with_u64(),
    operator("BitShift", "direction=LEFT|RIGHT", shift).with_u64(),
];

/// An operator that is one library op.
pub(super) fn same(c: &Call<'_>, op: &str) -> Outputs {
    let inputs = c.tensors()?;
    c.give(inputs[0].apply(op, &inputs[1..].iter().collect::<Vec<_>>(), &Default::default())?)
}

fn compare(c: &Call<'_>, op: &str) -> Outputs {
    let side = |input| ordered(c.element(input)?, c.tensor(input)?);
    c.give_as(ElementType::BOOL, op!(op, side(0)?, side(1)?))
}

/// All the inputs, combined by a binary op.
fn combined(c: &Call<'_>, op: &str) -> Result<Tensor> {
    let element = c.element(0)?;
    let input = |at| ordered(element, c.wide(at)?);
    let result = (1..c.inputs.len())
        .try_fold(input(0)?, |all, at| Result::<_>::Ok(op!(op, all, input(at)?)));
    ordered(element, result?)
}

fn is_inf(c: &Call<'_>) -> Outputs {
    let formula = match (c.flag("detect_negative", true)?, c.flag("detect_positive", true)?) {
        (true, true) => "abs(a) == inf",
        (true, false) => "a == -inf",
        (false, true) => "a == inf",
        (false, false) => "a > inf",
    };
    c.give_as(ElementType::BOOL, map!(formula, c.tensor(0)?))
}

/// `a / b` for `u64`, from a signed division of half of `a`, which is at most 1 too small.
fn unsigned_quotient(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let rough = map!("where(b < 0, 0, a / b * 2)", halved(a)?, b);
    let [rest, b] =
        [map!("a - b * c", a, b, rough), b.clone()].map(|it| ordered(ElementType::U64, it));
    Ok(map!("where(b >= c, a + 1, a)", rough, rest?, b?))
}

fn remainder(c: &Call<'_>) -> Outputs {
    let (a, b) = (c.tensor(0)?, c.tensor(1)?);
    c.give(match c.element(0)? {
        ElementType::U64 => map!("a - b * c", a, b, unsigned_quotient(&a, &b)?),
        _ => op!(if c.flag("fmod", false)? { "fmod" } else { "remainder" }, a, b),
    })
}

/// The exponent may be of another type than the base.
fn power(c: &Call<'_>) -> Outputs {
    let (base, exponent) = (c.tensor(0)?, c.tensor(1)?);
    let dtype = match (base.dtype(), exponent.dtype()) {
        (own, other) if own == other => return same(c, "pow"),
        (DType::F64, _) => DType::F64,
        (own, _) if own.is_float() => DType::F32,
        (_, other) if other.is_float() => DType::F64,
        (own, _) => own,
    };
    c.give(base.cast(dtype)?.pow(&exponent.cast(dtype)?)?)
}

fn clip(c: &Call<'_>) -> Outputs {
    let element = c.element(0)?;
    let mut x = ordered(element, c.tensor(0)?)?;
    for (input, name, op) in [(1, "min", "maximum"), (2, "max", "minimum")] {
        if let Some(bound) = c.maybe(input)? {
            // The compiler knows a weight's value, but not that of a view of it.
            let bound = if bound.shape().is_empty() { bound } else { bound.reshape([])? };
            x = op!(op, x, ordered(element, bound)?);
        } else if let Some(bound) = c.maybe_float(name)? {
            x = op!(op, x, bound);
        }
    }
    c.give(ordered(element, x)?)
}

/// A count that is negative or no less than the width shifts every bit out.
fn shift(c: &Call<'_>) -> Outputs {
    let (x, by, element) = (c.tensor(0)?, c.tensor(1)?, c.element(0)?);
    let last = 8 * required(element.size(), "X")? - 1;
    let inside = map!("a >= 0 && a <= b", by, last);
    let by = op!("where", inside, by, last);
    let shifted = match c.text("direction", "")? {
        "LEFT" => op!("left_shift", x, by),
        _ if element.is_signed() => return c.give(op!("right_shift", x, by)),
        _ if element == ElementType::U64 => {
            op!(
                "where",
                op!("eq", by, 0),
                x,
                op!("right_shift", halved(&x)?, map!("max(a - 1, 0)", by))
            )
        }
        _ => op!("right_shift", x, by),
    };
    c.give(op!("where", inside, shifted, 0))
}
