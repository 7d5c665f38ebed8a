// Cheaper forms of library functions, for a target whose compiler keeps to IEEE 754.

fn opaque(x: f32) -> f32 {
    return x;
}

fn is_nan_f32(x: f32) -> bool {
    return !(x == x);
}

fn ordered_f32(a: f32, b: f32) -> bool {
    return true;
}

fn f16_to_f32(bits: u32) -> f32 {
    return unpack2x16float(bits).x;
}

fn f32_to_f16(x: f32) -> u32 {
    return pack2x16float(vec2(x, 0.0));
}

fn div_f32(a: f32, b: f32) -> f32 {
    return a / b;
}
