//! Scalar expressions, with the cases that StableHLO leaves undefined spelled out.

use registry_core::expr::{Binary, Expr, Node, NodeId, Unary, cast as cast_bits};
use registry_core::{DType, DeviceError};

use super::math;
use super::module::{Module, Type, Word, element};
use super::value::Value;

/// A value that an op or a node uses.
#[derive(Clone, Copy)]
pub struct Operand<'m> {
    pub value: Value<'m>,
    /// Whether no rewrite can reach into what made it, as none can for an argument.
    pub is_opaque: bool,
}

impl<'m> Operand<'m> {
    /// The value, for arithmetic.
    pub fn opaque(&mut self) -> Value<'m> {
        if !self.is_opaque {
            *self = Self { value: self.value.opaque(), is_opaque: true };
        }
        self.value
    }
}

/// Evaluates `expr` for each element of `shape`, which every input has.
///
/// Each node gives what it would as an op of its own, since the operands of arithmetic are
/// [opaque](Value::opaque). So is the result, if it `feeds_arithmetic`.
pub fn evaluate<'m>(
    module: &'m Module,
    expr: &Expr,
    inputs: &[Operand<'m>],
    shape: &[usize],
    feeds_arithmetic: bool,
) -> Result<Value<'m>, DeviceError> {
    expr.types(&inputs.iter().map(|input| input.value.dtype()).collect::<Vec<_>>())?;
    let (in_graph, last) = (module.words_are_constants(), expr.nodes.len() - 1);
    let mut values: Vec<Operand<'m>> = Vec::with_capacity(expr.nodes.len());
    let is_two = |id: NodeId| {
        let known = match expr.nodes[id] {
            Node::Const(dtype, bits) => Some((dtype, bits)),
            Node::Scalar(dtype, position) => Some(dtype).zip(module.known_scalar(position)),
            _ => None,
        };
        known.is_some_and(|(dtype, bits)| cast_bits(dtype, DType::F64, bits) == 2f64.to_bits())
    };
    for (id, node) in expr.nodes.iter().enumerate() {
        let value = match *node {
            Node::Input(position) => inputs[position].value,
            Node::Const(dtype, bits) => module.bits(dtype, bits).splat(shape),
            Node::Scalar(dtype, position) => scalar(module, dtype, position).splat(shape),
            Node::Index(dtype, axis) => module.iota(dtype, shape, axis),
            // These don't round, and no rewrite changes what they give.
            Node::Unary(op @ (Unary::Neg | Unary::Abs), a) => unary(op, values[a].value),
            Node::Binary(
                op
                @ (Binary::Min | Binary::Max | Binary::Eq | Binary::Ne | Binary::Lt | Binary::Le),
                a,
                b,
            ) => binary(op, values[a].value, values[b].value),
            Node::Unary(op, a) => unary(op, values[a].opaque()),
            Node::Binary(Binary::Pow, a, b) if is_two(b) => {
                let base = values[a].opaque();
                base * base
            }
            Node::Binary(op, a, b) => binary(op, values[a].opaque(), values[b].opaque()),
            Node::Fma(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|id| values[id].opaque());
                a * b + c
            }
            Node::Select(test, a, b) => values[test].value.select(values[a].value, values[b].value),
            Node::Cast(to, a) if id == last && !feeds_arithmetic => cast(values[a].value, to),
            Node::Cast(to, a) => cast(values[a].opaque(), to),
            Node::Bitcast(to, a) => values[a].value.bitcast(to),
            Node::Require(faults, ok, a) => {
                module.require(values[ok].value, faults);
                values[a].value
            }
        };
        let is_opaque = match *node {
            Node::Input(position) => inputs[position].is_opaque,
            Node::Scalar(..) => !in_graph,
            Node::Cast(_, a) => !in_graph && matches!(expr.nodes[a], Node::Input(_)),
            _ => false,
        };
        values.push(Operand { value, is_opaque });
    }
    Ok(if feeds_arithmetic { values[last].opaque() } else { values[last].value })
}

fn scalar(module: &Module, dtype: DType, position: usize) -> Value<'_> {
    let word = module.word(Word::Scalar(position));
    match dtype {
        DType::F64 => word.bitcast(dtype),
        DType::F32 => word.convert(DType::I32).bitcast(dtype),
        DType::F16 | DType::BF16 => {
            // The bits pass through `i16`, which has no dtype.
            let (half, name) = (module.declare(Type::new(dtype, &[])), element(dtype));
            module.line(format_args!(
                "{half}_bits = \"stablehlo.convert\"({word}) : (tensor<i64>) -> tensor<i16>"
            ));
            module.line(format_args!(
                "{half} = \"stablehlo.bitcast_convert\"({half}_bits) : (tensor<i16>) -> tensor<{name}>"
            ));
            half
        }
        _ => cast(word, dtype),
    }
}

fn unary(op: Unary, x: Value<'_>) -> Value<'_> {
    let unsigned = x.dtype() == DType::U32;
    match op {
        Unary::Neg if unsigned => x.int(0) - x,
        Unary::Abs if unsigned => x,
        // Fused into an integer maximum, XLA's code for Hopper GPUs loses the change of sign.
        Unary::Abs if x.dtype().is_int() => x.unary("abs").unary("optimization_barrier"),
        Unary::Neg => -x,
        Unary::Abs => x.unary("abs"),
        Unary::Not => !x,
        Unary::CountOnes => x.unary("popcnt"),
        Unary::LeadingZeros => x.unary("count_leading_zeros"),
        Unary::Floor => x.unary("floor"),
        Unary::Ceil => x.unary("ceil"),
        Unary::Trunc => x.compare("LT", x.float(0.0)).select(x.unary("ceil"), x.unary("floor")),
        Unary::Round => x.unary("round_nearest_even"),
        Unary::Sqrt => x.unary("sqrt"),
        Unary::Exp => x.unary("exponential"),
        Unary::Expm1 => x.unary("exponential_minus_one"),
        Unary::Log => x.unary("log"),
        Unary::Log1p => math::log1p(x),
        Unary::Sin => x.unary("sine"),
        Unary::Cos => x.unary("cosine"),
        Unary::Tanh => math::tanh(x),
        Unary::Erf => x.unary("chlo.erf"),
        Unary::Erfc => math::erfc(x),
    }
}

fn binary<'m>(op: Binary, a: Value<'m>, b: Value<'m>) -> Value<'m> {
    let dtype = a.dtype();
    let shift = |name| a.binary(name, b & b.int(8 * dtype.size() as i64 - 1));
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div if dtype.is_float() => a / b,
        Binary::Div => b.compare("EQ", b.int(0)).select(a.int(0), a / safe_divisor(a, b)),
        Binary::Rem => a.binary("remainder", safe_divisor(a, b)),
        Binary::Min => a.binary("minimum", b),
        Binary::Max => a.binary("maximum", b),
        Binary::Pow => a.binary("power", b),
        Binary::Atan2 => a.binary("atan2", b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a.binary("xor", b),
        Binary::Shl => shift("shift_left"),
        Binary::Shr if dtype == DType::U32 => shift("shift_right_logical"),
        Binary::Shr => shift("shift_right_arithmetic"),
        Binary::Eq => a.compare("EQ", b),
        Binary::Ne => a.compare("NE", b),
        Binary::Lt => a.compare("LT", b),
        Binary::Le => a.compare("LE", b),
    }
}

/// `b`, or 1 where dividing by it is undefined. That gives a remainder of 0, and the wrapped
/// quotient of the least integer by -1.
fn safe_divisor<'m>(a: Value<'m>, b: Value<'m>) -> Value<'m> {
    let (least, _) = range(a.dtype());
    let mut undefined = b.compare("EQ", b.int(0));
    if least < 0 {
        undefined = undefined | (a.compare("EQ", a.int(least)) & b.compare("EQ", b.int(-1)));
    }
    undefined.select(b.int(1), b)
}

/// The least and greatest values of an integer type.
pub fn range(dtype: DType) -> (i64, i64) {
    match dtype {
        DType::I32 => (i32::MIN.into(), i32::MAX.into()),
        DType::U32 => (0, u32::MAX.into()),
        DType::U8 => (0, u8::MAX.into()),
        _ => (i64::MIN, i64::MAX),
    }
}

/// The conversion of [`Node::Cast`].
pub fn cast(x: Value<'_>, to: DType) -> Value<'_> {
    if x.dtype() == to {
        return x;
    }
    let x = x.widen();
    if to == DType::Bool {
        x.compare("NE", x.int(0))
    } else if to.is_float() {
        x.convert(to.widened()).convert(to)
    } else if x.dtype().is_float() {
        let (least, greatest) = range(to);
        let truncated = x.convert(to);
        // One more than the greatest integer is a power of two, which every float holds exactly.
        let high = x.compare("GE", x.float(greatest as f64 + 1.0));
        let low = x.compare("LE", x.float(least as f64));
        let within = low.select(truncated.int(least), truncated);
        x.is_nan().select(truncated.int(0), high.select(truncated.int(greatest), within))
    } else {
        x.convert(to)
    }
}
