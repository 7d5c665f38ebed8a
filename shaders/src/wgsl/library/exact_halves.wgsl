// Cheaper forms of library functions, for a target whose own conversions of `f16` are exact.

fn unpack_f16(word: u32) -> vec2<f32> {
    return unpack2x16float(word);
}

fn pack_f16(pair: vec2<f32>) -> u32 {
    return pack2x16float(pair);
}
