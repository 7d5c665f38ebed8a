// Library functions that are one instruction from sm_80 on. Only the translator to PTX sees them.

fn pack_f16(pair: vec2<f32>) -> u32 {
    return pack_two_f16(pair.x, pair.y);
}

fn pack_two_f16(low: f32, high: f32) -> u32 {
    //> cvt.rn.f16x2.f32 $result, $high, $low;
    return 0u;
}

fn pack_bf16(pair: vec2<f32>) -> u32 {
    return pack_two_bf16(pair.x, pair.y);
}

fn pack_two_bf16(low: f32, high: f32) -> u32 {
    //> cvt.rn.bf16x2.f32 $result, $high, $low;
    return 0u;
}

fn max_f32(a: f32, b: f32) -> f32 {
    //> max.NaN.f32 $result, $a, $b;
    return 0.0;
}

fn min_f32(a: f32, b: f32) -> f32 {
    //> min.NaN.f32 $result, $a, $b;
    return 0.0;
}
