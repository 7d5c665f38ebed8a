//! Division with a remainder.

use registry_core::DType;

use super::Op;
use super::elementwise::NUMERIC;
use crate::Number;
use crate::program::Term;

pub(super) const OPS: &[Op] = &[
    Op {
        name: "floor_divide",
        summary: "`a / b`, rounded down, as Python's `//`. For integers it is 0 where `b` is 0.",
        decompose: |call| call.elementwise(|[a, b]| floor_divide(a, b)),
        ..NUMERIC
    },
    Op {
        name: "remainder",
        aliases: &["mod"],
        summary: "What `floor_divide` leaves, with the sign of `b`, as Python's `%`. Where `b` is 0 it is \
                  NaN, or 0 for integers.",
        decompose: |call| call.elementwise(|[a, b]| remainder(a, b)),
        ..NUMERIC
    },
    Op {
        name: "fmod",
        summary: "The exact remainder with the sign of `a`, as in C. Where `b` is 0 it is NaN, or 0 for integers.",
        decompose: |call| call.elementwise(|[a, b]| fmod(a, b)),
        ..NUMERIC
    },
];

/// Whether truncating the quotient, which left `rest`, rounded it up.
fn rounded_up<'a>(rest: Term<'a>, b: Term<'a>) -> Term<'a> {
    rest.ne(0.0) & rest.lt(0.0).ne(b.lt(0.0))
}

fn remainder<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let rest = fmod(a, b);
    let rest = rounded_up(rest, b).select(rest + b, rest);
    if a.dtype.is_float() { rest.eq(0.0).select(zero_like(b), rest) } else { rest }
}

fn floor_divide<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let rest = fmod(a, b);
    let excess = rounded_up(rest, b).cast(a.dtype);
    if !a.dtype.is_float() {
        return a / b - excess;
    }
    // `floor(a / b)` would be too large wherever the division rounds up to a whole number.
    let whole = ((a - rest) / b).round() - excess;
    b.eq(0.0).select(a / b, whole.eq(0.0).select(zero_like(a / b), whole))
}

/// The signed integer type as wide as a float type, and the bits in the float's fraction.
fn encoding(dtype: DType) -> (DType, usize) {
    if dtype == DType::F64 { (DType::I64, 52) } else { (DType::I32, 23) }
}

/// Zero with the sign of the float `x`.
fn zero_like(x: Term<'_>) -> Term<'_> {
    let bits = x.bitcast(encoding(x.dtype).0);
    (bits & bits.like(Number::Int(i64::MIN))).bitcast(x.dtype)
}

/// C's `fmod`, which is exact however large the quotient is.
///
/// With `a = m * 2^(e + gap)` and `b = n * 2^e` for whole `m` and `n`, the remainder is
/// `(m * 2^gap mod n) * 2^e`. The power comes from repeated squaring modulo `n`, so no loop is needed.
fn fmod<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let float = a.dtype;
    if !float.is_float() {
        return a % b;
    }
    let (int, fraction_bits) = encoding(float);
    let split = |x: Term<'a>| {
        let bits = x.abs().bitcast(int);
        let exponent = (bits >> fraction_bits as f64).max(1.0);
        (bits - ((exponent - 1.0) << fraction_bits as f64), exponent)
    };
    let ((m, high), (n, low)) = (split(a), split(b));
    let (gap, reciprocal) = (high - low, 1.0 / n.cast(float));
    // The estimated quotient is off by a few dozen at most, so the wrapping difference is exact.
    let times = |x: Term<'a>, y: Term<'a>| {
        let quotient = (x.cast(float) * y.cast(float) * reciprocal).cast(int);
        (x * y - quotient * n) % n
    };
    // The top four bits of the gap are taken at once.
    let squarings = 8 * float.size() - 1 - fraction_bits - 4;
    let mut power = (n.like(1.0) << (gap >> squarings as f64)) % n;
    for bit in (0..squarings).rev() {
        power = times(power, power) << ((gap >> bit as f64) & 1.0);
    }
    let rest = times(m % n, power);
    let rest = rest.lt(0.0).select(rest + n, rest).cast(float);
    let magnitude =
        rest * 0.5f64.powi(fraction_bits as i32) * (low << fraction_bits as f64).bitcast(float);
    let signed = (magnitude.bitcast(int) | zero_like(a).bitcast(int)).bitcast(float);
    let is_defined = a.abs().lt(f64::INFINITY) & b.abs().gt(0.0);
    is_defined.select(a.abs().lt(b.abs()).select(a, signed), f64::NAN)
}
