// Reads the operand `name` as `f32`. Only this template knows how a `dtype` is stored.

fn {{name}}_positions(start: u32, indices: vec4<u32>) -> vec4<u32> {
    return start + indices * {{step}};
}

#if not packed
fn {{name}}_get(at: u32) -> f32 {
    #if dtype == "f32"
        return {{name}}_data[at];
    #elif dtype == "bool"
        return f32(({{name}}_data[at >> 2u] >> (at % 4u * 8u)) & 255u);
    #else
        return {{dtype}}_to_f32(({{name}}_data[at >> 1u] >> (at % 2u * 16u)) & 0xffffu);
    #endif
}
#endif

fn {{name}}_gather(at: vec4<u32>) -> vec4<f32> {
    #if not packed
        return vec4({{name}}_get(at.x), {{name}}_get(at.y), {{name}}_get(at.z), {{name}}_get(at.w));
    #elif dtype == "f32"
        return {{name}}_data[at.x >> 2u];
    #else
        let words = {{name}}_data[at.x >> 2u];
        let bits = vec4(words.x & 0xffffu, words.x >> 16u, words.y & 0xffffu, words.y >> 16u);
        return vec4(
            {{dtype}}_to_f32(bits.x), {{dtype}}_to_f32(bits.y), {{dtype}}_to_f32(bits.z), {{dtype}}_to_f32(bits.w)
        );
    #endif
}

fn {{name}}_load(start: u32, indices: vec4<u32>) -> vec4<f32> {
    return {{name}}_gather({{name}}_positions(start, indices));
}
