//! The exponential, and the activations that are built on it, in `f32`.
//!
//! Each is a long chain of dependent instructions, so the functions take several vectors in step.
#![allow(clippy::needless_range_loop)]

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use crate::loops::Patch;
use crate::simd::Vector;

/// The vectors that are taken in step.
pub const ABREAST: usize = 4;

type Batch<V> = [V; ABREAST];

/// A batch whose vector `$at` is `$value`. A closure here would be compiled without the target features.
macro_rules! each {
    ($at:ident => $value:expr) => {{
        let mut batch = [V::of(0.0); ABREAST];
        for $at in 0..ABREAST {
            batch[$at] = $value;
        }
        batch
    }};
}

#[derive(Clone, Copy, PartialEq)]
pub enum Curve {
    Gelu,
    GeluTanh,
    Silu,
    Sigmoid,
}

/// The coefficients run from the constant term up.
///
/// # Safety
///
/// The processor has `V`, whose elements are `f32`. So it is for each function here.
#[inline(always)]
unsafe fn polynomial<V: Vector, const N: usize>(x: Batch<V>, coefficients: [f64; N]) -> Batch<V> {
    // SAFETY: the caller's promise.
    unsafe {
        let mut value = [V::of(coefficients[N - 1]); ABREAST];
        for degree in (0..N - 1).rev() {
            value = each!(at => value[at].mul_add(x[at], V::of(coefficients[degree])));
        }
        value
    }
}

/// `e^(x y)` for a product from -88, which gives zero, to 88.5, which gives infinity. NaN stays.
///
/// # Safety
///
/// As for [`polynomial`].
#[inline(always)]
unsafe fn exp_of_product<V: Vector>(x: Batch<V>, y: Batch<V>) -> Batch<V> {
    /// Adding this rounds to an integer, and leaves it as a biased exponent in the lowest bits.
    const ROUNDER: f64 = ((3 << 22) + 127) as f64;
    /// A part of ln 2 with so few bits that its multiples are exact, with or without FMA.
    const LN_2_HIGH: f64 = 355.0 / 512.0;
    const SERIES: [f64; 8] =
        [1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    // SAFETY: the caller's promise.
    unsafe {
        let shifted = each!(at => x[at].mul_add(y[at].mul(V::of(LOG2_E)), V::of(ROUNDER)));
        let n = each!(at => shifted[at].sub(V::of(ROUNDER)));
        let rest = each!(at => x[at].mul_add(y[at], n[at].mul(V::of(-LN_2_HIGH))));
        let series =
            polynomial(each!(at => n[at].mul_add(V::of(LN_2_HIGH - LN_2), rest[at])), SERIES);
        each!(at => series[at].mul(shifted[at].shifted_to_exponent()))
    }
}

/// `e^x` for `x` up to 88.5. What would be far below the least normal number is zero.
///
/// # Safety
///
/// As for [`polynomial`].
#[inline(always)]
pub unsafe fn exp<V: Vector>(x: Batch<V>) -> Batch<V> {
    // SAFETY: the caller's promise.
    unsafe { exp_of_product(each!(at => x[at].at_least(V::of(-88.0))), [V::of(1.0); ABREAST]) }
}

/// `numerator / (1 + e^(-x))`.
///
/// # Safety
///
/// As for [`polynomial`].
#[inline(always)]
unsafe fn logistic<V: Vector>(numerator: Batch<V>, x: Batch<V>) -> Batch<V> {
    // SAFETY: the caller's promise.
    unsafe {
        let power = exp(each!(at => V::of(0.0).sub(x[at]).at_most(V::of(88.5))));
        each!(at => numerator[at].div(power[at].add(V::of(1.0))))
    }
}

/// `max(x, 0) - |x| Φ(-|x|)`, which doesn't cancel on either side.
///
/// # Safety
///
/// As for [`polynomial`].
#[inline(always)]
unsafe fn gelu<V: Vector>(x: Batch<V>) -> Batch<V> {
    /// `Φ(-a) e^(a²/2) / t` in `t = 1 / (1 + a/4)`, as a least-squares fit at Chebyshev nodes.
    const TAIL: [f64; 9] = [
        0.09980755,
        0.09835079,
        0.10490132,
        0.028501812,
        0.2120014,
        -0.22046193,
        0.3088657,
        -0.15895003,
        0.026983371,
    ];
    // SAFETY: the caller's promise.
    unsafe {
        // At this size the exponential is zero.
        let size = each!(at => x[at].at_least(V::of(0.0).sub(x[at])).at_most(V::of(13.26)));
        let t = each!(at => V::of(-4.0).div(V::of(-4.0).sub(size[at])));
        let (bell, tail) =
            (exp_of_product(size, each!(at => size[at].mul(V::of(-0.5)))), polynomial(t, TAIL));
        each!(at => x[at].at_least(V::of(0.0)).sub(size[at].mul(t[at]).mul(tail[at]).mul(bell[at])))
    }
}

/// # Safety
///
/// As for [`FloatKernels::activate`](super::FloatKernels::activate), and the processor has `V`.
#[inline(always)]
pub unsafe fn apply<V: Vector>(curve: Curve, values: Patch, [rows, columns]: [usize; 2]) {
    let mut places = [values.start; ABREAST];
    for row in (0..rows).step_by(ABREAST) {
        for column in (0..columns).step_by(V::LANES) {
            // Past the end, the last row is computed again.
            for at in 0..ABREAST {
                places[at] = values.corner((row + at).min(rows - 1), column).start;
            }
            let count = V::LANES.min(columns - column);
            // SAFETY: the caller's promise. Each place starts `count` of the values.
            unsafe {
                let x = each!(at => V::load_first(places[at], count));
                let results = match curve {
                    Curve::Gelu => gelu(x),
                    Curve::GeluTanh => {
                        let scale = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
                        let factor =
                            polynomial(each!(at => x[at].mul(x[at])), [scale, scale * 0.044715]);
                        logistic(x, each!(at => x[at].mul(factor[at])))
                    }
                    Curve::Silu => logistic(x, x),
                    Curve::Sigmoid => logistic([V::of(1.0); ABREAST], x),
                };
                for at in 0..ABREAST {
                    results[at].store_first(places[at], count);
                }
            }
        }
    }
}
