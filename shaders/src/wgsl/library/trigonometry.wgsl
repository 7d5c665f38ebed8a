// `sin`, `cos` and `atan2`.

// Word `index` of the binary fraction of `2 / pi`, after one word of zeros.
fn two_over_pi_word(index: u32) -> u32 {
    let odd = (index & 1u) != 0u;
    let first = select(select(0u, 0xa2f9836eu, odd), select(0x4e441529u, 0xfc2757d1u, odd), index >= 2u);
    let second = select(select(0xf534ddc0u, 0xdb629599u, odd), select(0x3c439041u, 0xfe5163abu, odd), index >= 6u);
    return select(first, second, index >= 4u);
}

// As `reduce_angle`, from the bits of any finite angle of at least 1 (Payne and Hanek). The product
// with `2 / pi` is taken in integers, from the 96 bits of it that decide the answer.
fn reduce_large_angle(bits: u32) -> vec2<f32> {
    let mantissa = (bits & 0x7fffffu) | 0x800000u;
    let start = (bits >> 23u) - 120u;
    let word = start >> 5u;
    let shift = start & 31u;
    let second = two_over_pi_word(word + 1u);
    let third = two_over_pi_word(word + 2u);
    let top = mantissa * funnel_left(two_over_pi_word(word), second, shift);
    let middle = multiply_wide(mantissa, funnel_left(second, third, shift));
    let bottom = multiply_wide(mantissa, funnel_left(third, two_over_pi_word(word + 3u), shift));
    // Quarter turns, with two bits before the point.
    let turns = add_wide(middle, vec2(bottom.y, top));
    let quadrant = (turns.y + 0x20000000u) >> 30u;

    let negative = 0u - ((turns.y >> 29u) & 1u);
    let high = funnel_left(turns.y, turns.x, 2u) ^ negative;
    let low = funnel_left(turns.x, bottom.x, 2u) ^ negative;
    // No float is nearer than 2^-31 of a quarter turn to a multiple of one, so `high` isn't zero.
    let zeros = countLeadingZeros(high) & 31u;
    let radians = multiply_wide(funnel_left(high, low, zeros), 0xc90fdaa2u).y;
    let size = f32(radians) * power_of_two(-31 - i32(zeros));
    return vec2(flip_sign(size, negative << 31u), f32(quadrant));
}

// `|x|` as `(r, n)`, where it is `r + n pi / 2` modulo a turn and `|r| <= pi / 4`.
fn reduce_angle(x: f32) -> vec2<f32> {
    if magnitude_bits(x) > 0x45c00000u {
        return reduce_large_angle(magnitude_bits(x));
    }
    // Up to 6,144, `n` has 12 bits. So do the leading parts of `pi / 2`, and the products are exact.
    let n = round(abs(x) * 0.63661975);
    var r = opaque(fma(n, -1.57080078125, abs(x)));
    r = opaque(fma(n, 4.453584551811218e-6, r));
    r = opaque(fma(n, 8.706138032721356e-10, r));
    r = opaque(fma(n, -6.222800053024002e-14, r));
    return vec2(opaque(fma(n, -5.721189e-18, r)), n);
}

// The sine of `|x|` plus some quarter turns.
fn sine_after(x: f32, quarter_turns: u32) -> f32 {
    let angle = reduce_angle(x);
    let r = angle.x;
    let quadrant = u32(angle.y) + quarter_turns;
    let s = r * r;
    // Both for `s <= 0.63`.
    let sine = fma(r * s, fma(fma(-0.00019507612, s, 0.008332105), s, -0.16666654), r);
    var q = fma(2.4430665e-5, s, -0.0013887301);
    q = fma(q, s, 0.041666646);
    q = fma(q, s, -0.5);
    let result = flip_sign(select(sine, fma(q, s, 1.0), (quadrant & 1u) != 0u), (quadrant & 2u) << 30u);
    return select(result, nan_f32(), magnitude_bits(x) >= 0x7f800000u);
}

fn sin_f32(x: f32) -> f32 {
    return flip_sign(sine_after(x, 0u), sign_bit(x));
}

fn cos_f32(x: f32) -> f32 {
    return sine_after(x, 1u);
}

fn atan2_f32(y: f32, x: f32) -> f32 {
    let lesser = min(magnitude_bits(y), magnitude_bits(x));
    let greater = max(magnitude_bits(y), magnitude_bits(x));
    // Dividing mantissas keeps clear of subnormal and huge divisors, where WGSL promises nothing.
    let above = split_exponent(lesser, 0x3f800000u);
    let below = split_exponent(greater, 0x3f800000u);
    var ratio = scale_f32(above.x / below.x, i32(above.y - below.y));
    ratio = select(ratio, 0.0, greater == 0x7f800000u);
    ratio = select(ratio, 1.0, lesser == greater);
    ratio = select(ratio, 0.0, lesser == 0u);

    let s = ratio * ratio;
    // `(atan(ratio) / ratio - 1) / s` for `s <= 1`.
    var q = fma(0.002975537, s, -0.016585084);
    q = fma(q, s, 0.04356009);
    q = fma(q, s, -0.07581154);
    q = fma(q, s, 0.10679223);
    q = fma(q, s, -0.14214285);
    q = fma(q, s, 0.19994147);
    q = fma(q, s, -0.33333167);
    var angle = fma(ratio * s, q, ratio);
    angle = select(angle, 1.5707964 - angle, magnitude_bits(y) > magnitude_bits(x));
    angle = select(angle, 3.1415927 - angle, sign_bit(x) != 0u);
    return select(flip_sign(angle, sign_bit(y)), nan_f32(), greater > 0x7f800000u);
}
