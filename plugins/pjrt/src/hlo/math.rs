//! Functions that XLA's own versions compute too roughly.

use registry_core::DType;

use super::value::Value;

/// A polynomial in `(x - centre) / (x + centre)` that equals `(1 + 2x) exp(x²) erfc(x)` at the
/// Chebyshev points of `0..end`. From `end` on, `erfc` rounds to zero.
struct Fit {
    centre: f64,
    end: f64,
    /// Highest power first.
    coefficients: &'static [f64],
}

const SINGLE: Fit = Fit {
    centre: 2.0,
    end: 10.1,
    coefficients: &[
        2.16677893e-05,
        -0.000373059068,
        -0.00125137481,
        0.0012824425,
        0.00863949147,
        -0.00804796596,
        -0.0542057217,
        0.164053647,
        -0.166031297,
        -0.0927639169,
        1.27697839,
    ],
};

const DOUBLE: Fit = Fit {
    centre: 4.0,
    end: 27.3,
    coefficients: &[
        -1.9073886270079705e-09,
        -1.3952812123042382e-08,
        -7.796210935750396e-09,
        1.1597564919712835e-07,
        6.326381936013845e-08,
        -8.356886054802244e-07,
        3.006053020270926e-07,
        5.718067004785881e-06,
        -1.1224293594679385e-05,
        -2.4403160497192634e-05,
        0.0001506220523230599,
        -0.00019925553476007838,
        -0.0007577732963739462,
        0.005031969765051122,
        -0.016197734065502876,
        0.03716751556105671,
        -0.0663303658110103,
        0.09373283499690535,
        -0.10103906603637362,
        0.0680970542547336,
        0.015379652102621091,
        -0.13962111684056286,
        1.2329951186255526,
    ],
};

/// `erfc`. XLA's rounds `x²` before taking its exponential, which costs up to `x²` units in the last
/// place.
pub fn erfc(x: Value<'_>) -> Value<'_> {
    let (fit, integer, low_bits) = match x.dtype() {
        DType::F64 => (DOUBLE, DType::I64, 27),
        _ => (SINGLE, DType::I32, 12),
    };
    let size = x.unary("abs");
    let centre = x.float(fit.centre);
    let scaled = polynomial(fit.coefficients, (size - centre) / (size + centre));

    // `high` has half the bits of a float, so its square is exact. The rest of `x²` is below 0.1.
    let bits = size.bitcast(integer);
    let high = (bits & bits.int(-1 << low_bits)).bitcast(x.dtype());
    let rest = (high - size) * (high + size);
    let exp_series = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let factor = scaled * polynomial(&exp_series, rest) / (size + size + x.float(1.0));
    let tail = (-(high * high)).unary("exponential") * factor;

    let tail = size.compare("GE", x.float(fit.end)).select(x.float(0.0), tail);
    x.compare("LT", x.float(0.0)).select(x.float(2.0) - tail, tail)
}

/// `ln(1 + x)`. XLA's `f64` version is off by a hundred units in the last place near -0.4, where
/// the plain formula loses nothing.
pub fn log1p(x: Value<'_>) -> Value<'_> {
    let own = x.unary("log_plus_one");
    if x.dtype() != DType::F64 {
        return own;
    }
    x.compare("LT", x.float(-0.25)).select((x + x.float(1.0)).unary("log"), own)
}

/// `tanh`. XLA's `f64` version wavers where it should have reached 1.
pub fn tanh(x: Value<'_>) -> Value<'_> {
    let own = x.unary("tanh");
    if x.dtype() != DType::F64 {
        return own;
    }
    let (size, one) = (x.unary("abs"), x.float(1.0));
    let far = one - x.float(2.0) / ((size + size).unary("exponential") + one);
    size.compare("GT", one).select(x.unary("sign") * far, own)
}

fn polynomial<'m>(coefficients: &[f64], x: Value<'m>) -> Value<'m> {
    coefficients[1..].iter().fold(x.float(coefficients[0]), |sum, &next| sum * x + x.float(next))
}
