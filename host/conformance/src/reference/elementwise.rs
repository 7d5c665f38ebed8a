//! Activations and elementwise ops.

use std::f64::consts::{PI, SQRT_2};

use registry_core::DType;
use registry_core::expr::{Binary, Unary};

use super::{Settings, node};
use crate::array::{Array, Value, broadcast};
use crate::tolerance::{Estimate, Expected};

/// Applies `f` to the elements that meet when `inputs` are broadcast together.
pub fn zip(dtype: DType, inputs: &[Array], mut f: impl FnMut(&[Value]) -> Estimate) -> Expected {
    let shape = broadcast(inputs.iter().map(|input| &input.shape[..]));
    let mut values = vec![Value::Int(0); inputs.len()];
    Array::from_fn(dtype, &shape, |index| {
        for (value, input) in values.iter_mut().zip(inputs) {
            *value = input.at(index);
        }
        f(&values)
    })
}

pub fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }
}

fn activation(op: &str, x: f64, settings: &Settings) -> Estimate {
    Estimate::relative(match op {
        "leaky_relu" | "elu" if x > 0.0 => x,
        "leaky_relu" => x * settings.float("alpha", 0.01),
        "elu" => x.exp_m1() * settings.float("alpha", 1.0),
        "sigmoid" => sigmoid(x),
        // PyTorch gives NaN, and the limit is 0.
        "silu" | "swish" | "gelu" if x == f64::NEG_INFINITY => return Estimate::ANY,
        "silu" | "swish" => x * sigmoid(x),
        "gelu" => {
            let share = match settings.text("approximate") {
                Some("tanh") => sigmoid(2.0 * (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))),
                _ => libm::erfc(-x / SQRT_2) / 2.0,
            };
            // The usual form, `1 + erf`, cancels in the negative tail.
            return Estimate::new(x * share, (x * share).abs() + x.abs().min(8.0) / 4.0);
        }
        _ => unreachable!("the reference has no `{op}`"),
    })
}

pub fn evaluate(op: &str, inputs: &[Array], settings: &Settings) -> Expected {
    let dtype = inputs[inputs.len() - 1].dtype;
    let unary = |function| zip(dtype, inputs, |x| node::unary(function, dtype, x[0]));
    let binary = |function| zip(dtype, inputs, |x| node::binary(function, dtype, x[0], x[1]));
    let test = |holds: fn(&Value, &Value) -> bool| {
        zip(DType::Bool, inputs, |x| Estimate::exact(Value::Int(holds(&x[0], &x[1]).into())))
    };
    let clip = |low: f64, high: f64| {
        zip(dtype, inputs, |x| {
            Estimate::exact(match x[0].float() {
                value if value > high || (low > high && !value.is_nan()) => Value::of(dtype, high),
                value if value < low => Value::of(dtype, low),
                _ => x[0],
            })
        })
    };
    match op {
        "neg" => unary(Unary::Neg),
        "abs" => unary(Unary::Abs),
        "exp" => unary(Unary::Exp),
        "log" => unary(Unary::Log),
        "sqrt" => unary(Unary::Sqrt),
        "erf" => unary(Unary::Erf),
        "sin" => unary(Unary::Sin),
        "cos" => unary(Unary::Cos),
        "tanh" => unary(Unary::Tanh),
        "add" => binary(Binary::Add),
        "sub" => binary(Binary::Sub),
        "mul" => binary(Binary::Mul),
        "div" => binary(Binary::Div),
        "pow" => binary(Binary::Pow),
        "maximum" => binary(Binary::Max),
        "minimum" => binary(Binary::Min),
        "eq" => test(Value::eq),
        "ne" => test(Value::ne),
        "lt" => test(Value::lt),
        "le" => test(Value::le),
        "gt" => test(Value::gt),
        "ge" => test(Value::ge),
        "relu" => clip(0.0, f64::INFINITY),
        "clip" => {
            clip(settings.float("min", f64::NEG_INFINITY), settings.float("max", f64::INFINITY))
        }
        "where" => {
            zip(dtype, inputs, |x| Estimate::exact(if x[0].is_true() { x[1] } else { x[2] }))
        }
        "cast" => {
            let to = settings.dtype("to").unwrap_or(dtype);
            zip(to, inputs, |x| node::cast(dtype, to, x[0]))
        }
        _ => zip(dtype, inputs, |x| activation(op, x[0].float(), settings)),
    }
}
