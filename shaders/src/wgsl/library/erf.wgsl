// `erf` and `erfc`. Neither branches, since `gelu` must keep up with memory.

fn erf_f32(x: f32) -> f32 {
    // From 4 on it rounds to 1.
    let a = bitcast<f32>(min(magnitude_bits(x), 0x40800000u));
    let size = select(1.0 - exp2(log2_erfc_past_one(opaque(a - 1.0))), erf_below_one(a), a < 1.0);
    return select(flip_sign(size, sign_bit(x)), x, is_nan_f32(x));
}

fn erf_below_one(a: f32) -> f32 {
    let s = a * a;
    var q = fma(7.920368e-5, s, -0.00080307614);
    q = fma(q, s, 0.005190734);
    q = fma(q, s, -0.026855126);
    q = fma(q, s, 0.11283618);
    q = fma(q, s, -0.3761263);
    q = fma(q, s, 0.12837917);
    return fma(q, a, a);
}

// `log2(erfc(1 + t))` for `0 <= t <= 3`, as closely as `erf` needs it.
fn log2_erfc_past_one(t: f32) -> f32 {
    var q = fma(0.00019548766, t, -0.0023767438);
    q = fma(q, t, 0.01394606);
    q = fma(q, t, -0.05969878);
    q = fma(q, t, -1.2164017);
    q = fma(q, t, -3.8072214);
    q = fma(q, t, -2.6684167);
    return q;
}

fn erfc_f32(x: f32) -> f32 {
    // From 10.125 on it rounds to 0.
    let a = bitcast<f32>(min(magnitude_bits(x), 0x41220000u));
    let t = reciprocal(a + 2.0);
    let v = fma(t, -2.0, 0.5);
    // `erfc(a) e^(a^2) / t` for `a <= 10.1`.
    var q = fma(-0.11876559, v, -0.09686669);
    q = fma(q, v, 0.19086386);
    q = fma(q, v, 0.206064);
    q = fma(q, v, -0.34376287);
    q = fma(q, v, -0.2914872);
    q = fma(q, v, 1.1178799);
    q = fma(q, v, -1.3743218);
    q = fma(q, v, 1.0215827);

    // `e^(-a^2) = 2^n e^r`. Rounding `a^2` would cost up to 64 ulp, so it is taken in two parts.
    let n = round_product(a * a, -1.442695);
    let r = fma(n.x, -1.4286068e-6, opaque(less_square(n.x * -0.693145751953125, a)));
    let mantissa = exp2(r * 1.442695) * (q * t);
    // The last product rounds a subnormal result.
    let tail = add_to_exponent(mantissa * 0x1p64f, n) * 0x1p-64f;
    return select(select(tail, 2.0 - tail, sign_bit(x) != 0u), x, is_nan_f32(x));
}

// `x - a^2`, for an `x` so near `a^2` that the difference needs no rounding to speak of.
fn less_square(x: f32, a: f32) -> f32 {
    let high = upper_half(a);
    return fma(opaque(high - a), a + high, opaque(fma(-high, high, x)));
}
