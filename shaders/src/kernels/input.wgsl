// Reads the operand `name` as `f32`. Only this template and `stored.wgsl` know how a `dtype` is stored.

#if not packed
fn {{name}}_get(at: u32) -> f32 {
    #if dtype == "f32"
        return {{name}}_data[at];
    #elif dtype == "bool"
        return f32(({{name}}_data[at >> 2u] >> (at % 4u * 8u)) & 255u);
    #elif narrow and dtype == "f16"
        return f32({{name}}_data[at]);
    #elif narrow
        return bitcast<f32>(vec2(0.0h, {{name}}_data[at]));
    #else
        return {{dtype}}_to_f32(({{name}}_data[at >> 1u] >> (at % 2u * 16u)) & 0xffffu);
    #endif
}
#endif

// A vector as it is stored. A kernel that asks long before it needs one keeps it in this form.
fn {{name}}_stored(at: vec4<u32>) -> {{name}}_Stored {
    #if packed
        return {{name}}_data[at.x >> 2u];
    #else
        return vec4({{name}}_get(at.x), {{name}}_get(at.y), {{name}}_get(at.z), {{name}}_get(at.w));
    #endif
}

fn {{name}}_gather(at: vec4<u32>) -> vec4<f32> {
    return {{name}}_widen({{name}}_stored(at));
}

fn {{name}}_load(start: u32, indices: vec4<u32>) -> vec4<f32> {
    return {{name}}_gather({{name}}_positions(start, indices));
}
