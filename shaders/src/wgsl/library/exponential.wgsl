// `exp`, `expm1` and `tanh`. Every polynomial in the library is a weighted minimax fit on the range
// that its comment gives.

// `e^r - 1` for `|r| <= 0.36`.
fn expm1_near_zero(r: f32) -> f32 {
    var q = fma(0.0013873993, r, 0.008369082);
    q = fma(q, r, 0.04166744);
    q = fma(q, r, 0.16666524);
    q = fma(q, r, 0.49999997);
    return fma(r * r, q, r);
}

// `x - n ln 2`. The first part of `ln 2` is short, so its product is exact even if `fma` isn't fused.
fn less_ln2_times(x: f32, n: f32) -> f32 {
    return fma(n, -1.4286068e-6, opaque(fma(n, -0.693145751953125, x)));
}

fn exp_f32(x: f32) -> f32 {
    let n = round_product(x, 1.442695);
    let mantissa = expm1_near_zero(less_ln2_times(x, n.x)) + 1.0;
    var result = add_to_exponent(mantissa, n);
    // Past 87 the result may be subnormal or infinite, and past 128 it is zero or infinite.
    if magnitude_bits(x) > 0x42ae0000u {
        let limit = select(select(infinity_f32(), 0.0, sign_bit(x) != 0u), x, is_nan_f32(x));
        result = select(scale_f32(mantissa, i32(n.x)), limit, magnitude_bits(x) > 0x43000000u);
    }
    return result;
}

fn expm1_f32(x: f32) -> f32 {
    let near = clamp(x, -20.0, 89.0);
    let n = round(near * 1.442695);
    let rest = opaque(expm1_near_zero(less_ln2_times(near, n)));
    // Working at half the size keeps `2^n` finite.
    let scale = power_of_two(i32(n) - 1);
    let result = opaque(fma(scale, rest, opaque(scale - 0.5))) * 2.0;
    return select(result, x, (magnitude_bits(x) < 0x33000000u) | is_nan_f32(x));
}

fn tanh_f32(x: f32) -> f32 {
    // From 10 on it rounds to 1.
    let a = bitcast<f32>(min(magnitude_bits(x), 0x41200000u));
    let s = a * a;
    // `(tanh(a) / a - 1) / s` for `a <= 0.75`.
    var q = fma(0.0017455011, s, -0.0076715946);
    q = fma(q, s, 0.021460991);
    q = fma(q, s, -0.053895276);
    q = fma(q, s, 0.13332726);
    q = fma(q, s, -0.33333316);
    let small = fma(a * s, q, a);
    let large = fma(-2.0, reciprocal(exp2(a * 2.88539) + 1.0), 1.0);
    return select(flip_sign(select(large, small, a < 0.75), sign_bit(x)), x, is_nan_f32(x));
}
