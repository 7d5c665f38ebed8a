// `erf` and `erfc`. Neither branches, since `gelu` must keep up with memory.

fn erf_f32(x: f32) -> f32 {
    // From 4 on it rounds to 1.
    let a = bitcast<f32>(min(magnitude_bits(x), 0x40800000u));
    let size = select(1.0 - hardware_exp2(log2_erfc_past_one(opaque(a - 1.0))), erf_below_one(a), a < 1.0);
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
    let a = min(abs(x), 10.125);
    // `t = 1 / (a + 2)`, times 2^64 so that what follows stays normal.
    let lifted = hardware_reciprocal(fma(a, 0x1p-64f, 0x1p-63f));
    let v = fma(lifted, -0x1p-63f, 0.5);
    // `erfc(a) e^(a^2) / t` for `a <= 10.1`.
    var q = fma(-0.11876559, v, -0.09686669);
    q = fma(q, v, 0.19086386);
    q = fma(q, v, 0.206064);
    q = fma(q, v, -0.34376287);
    q = fma(q, v, -0.2914872);
    q = fma(q, v, 1.1178799);
    q = fma(q, v, -1.3743218);
    q = fma(q, v, 1.0215827);

    // `e^(-a^2) = 2^n 2^r`. Rounding `a^2 log2(e)` would cost up to 100 ulp, so the product is taken
    // exactly for 9 bits of `a` and 5 of `log2(e)`, and what they leave out is added.
    let high = bitcast<f32>(bitcast<u32>(a) & 0xffff8000u);
    let square = high * high;
    let n = round_product(square, -1.442695);
    let of_high = fma(square, -0.005195041, opaque(fma(square, -1.4375, -n.x)));
    let r = fma((a - high) * (a + high), -1.442695, of_high);
    // The last product rounds a subnormal result.
    let tail = add_to_exponent(hardware_exp2(r) * (q * lifted), n) * 0x1p-64f;
    return select(select(tail, 2.0 - tail, sign_bit(x) != 0u), x, is_nan_f32(x));
}
