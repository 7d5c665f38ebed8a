//! A parsed formula to a term.

use registry_core::DType;
use registry_core::expr::{Binary, Unary};

use super::parse::{Item, Kind};
use super::{Result, fail};
use crate::Number;
use crate::ops::{activation, elementwise};
use crate::program::{Term, Terms};

const UNARY: &[(&str, Unary)] = &[
    ("neg", Unary::Neg),
    ("abs", Unary::Abs),
    ("floor", Unary::Floor),
    ("ceil", Unary::Ceil),
    ("trunc", Unary::Trunc),
    ("round", Unary::Round),
    ("sqrt", Unary::Sqrt),
    ("exp", Unary::Exp),
    ("expm1", Unary::Expm1),
    ("log", Unary::Log),
    ("log1p", Unary::Log1p),
    ("sin", Unary::Sin),
    ("cos", Unary::Cos),
    ("tanh", Unary::Tanh),
    ("erf", Unary::Erf),
    ("erfc", Unary::Erfc),
];

const BINARY: &[(&str, Binary)] = &[
    ("add", Binary::Add),
    ("sub", Binary::Sub),
    ("mul", Binary::Mul),
    ("div", Binary::Div),
    ("rem", Binary::Rem),
    ("minimum", Binary::Min),
    ("min", Binary::Min),
    ("maximum", Binary::Max),
    ("max", Binary::Max),
    ("atan2", Binary::Atan2),
    ("eq", Binary::Eq),
    ("ne", Binary::Ne),
    ("lt", Binary::Lt),
    ("le", Binary::Le),
];

const ON_FLOATS: &[&str] = &["sigmoid", "silu", "swish", "gelu", "leaky_relu", "elu", "fma"];
const ON_ANY: &[&str] = &["relu", "pow", "gt", "ge", "clip", "where", "and", "or", "not"];

pub(super) fn lower<'a>(
    items: &[Item<'_>],
    terms: &'a Terms,
    inputs: &[Term<'a>],
    dtype: DType,
) -> Result<Term<'a>> {
    let number = if dtype == DType::Bool { DType::U32 } else { dtype.widened() };
    let mut stack: Vec<Term<'a>> = Vec::new();
    for (position, &Item { at, ref kind }) in items.iter().enumerate() {
        let term = match *kind {
            Kind::Number(text) => terms.constant(number, literal(at, text, number)?),
            Kind::Name("pi") if number.is_float() => terms.constant(number, std::f64::consts::PI),
            Kind::Name(text @ ("inf" | "nan")) => {
                terms.constant(number, literal(at, text, number)?)
            }
            Kind::Name(name) => {
                match ('a'..).zip(inputs).find(|(letter, _)| name.chars().eq([*letter])) {
                    Some((_, &input)) => input,
                    None => {
                        return fail(
                            at,
                            format!("there is no input `{name}`: {} were given", inputs.len()),
                        );
                    }
                }
            }
            Kind::Call(name, count) => {
                let arguments = stack.split_off(stack.len() - count);
                let squares = name == "pow"
                    && count == 2
                    && matches!(items[position - 1].kind, Kind::Number("2"));
                if squares {
                    arguments[0].cast(number).square()
                } else {
                    call(at, name, &arguments, number)?
                }
            }
        };
        stack.push(term);
    }
    stack.pop().map_or_else(|| fail(0, "it is empty"), Ok)
}

fn literal(at: usize, text: &str, dtype: DType) -> Result<Number> {
    let Ok(float) = text.parse::<f64>() else {
        return fail(at, format!("`{text}` is not a number"));
    };
    let most = match dtype {
        DType::I32 => i32::MAX.into(),
        DType::U32 => u32::MAX.into(),
        DType::I64 => i64::MAX,
        DType::F32 if float.is_normal() && matches!((float as f32).abs(), 0.0 | f32::INFINITY) => {
            return fail(
                at,
                format!("{text} is beyond the range of f32: `cast` the inputs to f64"),
            );
        }
        _ => return Ok(Number::Float(float)),
    };
    let exact = (float.fract() == 0.0 && float < 2f64.powi(53)).then_some(float as i64);
    match text.parse().ok().or(exact).filter(|&value| value <= most) {
        Some(value) => Ok(Number::Int(value)),
        None => fail(at, format!("{text} is not a value of {dtype}: `cast` the inputs")),
    }
}

fn call<'a>(at: usize, name: &str, arguments: &[Term<'a>], dtype: DType) -> Result<Term<'a>> {
    let unary = UNARY.iter().find(|(known, _)| *known == name).map(|entry| entry.1);
    let binary = BINARY.iter().find(|(known, _)| *known == name).map(|entry| entry.1);
    let takes_dtype = match (unary, binary) {
        (Some(op), _) => op.accepts(dtype),
        (_, Some(op)) => op.accepts(dtype),
        _ if ON_FLOATS.contains(&name) => dtype.is_float(),
        _ if ON_ANY.contains(&name) => true,
        _ => return fail(at, format!("unknown function `{name}`")),
    };
    if !takes_dtype {
        return fail(at, format!("`{name}` doesn't take {dtype}: `cast` the inputs"));
    }
    let truth = |position: usize| arguments[position].cast(DType::Bool);
    let numbers: Vec<Term<'a>> = arguments.iter().map(|argument| argument.cast(dtype)).collect();
    Ok(match (name, &numbers[..]) {
        (_, &[x]) if let Some(op) = unary => x.unary(op),
        (_, &[a, b]) if let Some(op) = binary => a.binary(op, b),
        ("relu", &[x]) => x.max(0.0),
        ("sigmoid", &[x]) => activation::sigmoid(x),
        ("silu" | "swish", &[x]) => activation::silu(x),
        ("gelu", &[x]) => activation::gelu(x),
        ("leaky_relu", &[x]) => activation::leaky_relu(x, x.like(0.01)),
        ("leaky_relu", &[x, alpha]) => activation::leaky_relu(x, alpha),
        ("elu", &[x]) => activation::elu(x, x.like(1.0)),
        ("elu", &[x, alpha]) => activation::elu(x, alpha),
        ("clip", &[x, min, max]) => x.max(min).min(max),
        ("fma", &[a, b, c]) => a.fma(b, c),
        ("pow", &[a, b]) => elementwise::power(a, b),
        ("gt", &[a, b]) => a.gt(b),
        ("ge", &[a, b]) => a.ge(b),
        ("where", &[_, a, b]) => truth(0).select(a, b),
        ("and", [_, _]) => truth(0) & truth(1),
        ("or", [_, _]) => truth(0) | truth(1),
        ("not", [_]) => !truth(0),
        _ => return fail(at, format!("`{name}` doesn't take {} arguments", arguments.len())),
    })
}
