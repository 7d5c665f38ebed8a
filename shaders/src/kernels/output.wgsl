// Writes `f32` values to the operand `name`. Every result of a tuned kernel passes through here.

fn {{name}}_positions(start: u32, indices: vec4<u32>) -> vec4<u32> {
    return start + indices * {{step}};
}

#if not packed
fn {{name}}_set(at: u32, value: f32) {
    #if dtype == "f32"
        {{name}}_data[at] = value;
    #else
        // Nothing else writes this half of the word, so flipping the bits that differ sets it.
        let shift = at % 2u * 16u;
        let change = atomicLoad(&{{name}}_data[at >> 1u]) ^ (f32_to_{{dtype}}(value) << shift);
        atomicXor(&{{name}}_data[at >> 1u], change & (0xffffu << shift));
    #endif
}
#endif

fn {{name}}_put(start: u32, indices: vec4<u32>, vector: vec4<f32>, end: u32) {
    #if not packed
        let at = {{name}}_positions(start, indices);
        #for lane in "xyzw"
            if indices.{{lane}} < end { {{name}}_set(at.{{lane}}, vector.{{lane}}); }
        #endfor
    #elif dtype == "f32"
        if indices.x < end { {{name}}_data[(start + indices.x) >> 2u] = vector; }
    #else
        if indices.x < end {
            {{name}}_data[(start + indices.x) >> 2u] = vec2(
                f32_to_{{dtype}}(vector.x) | (f32_to_{{dtype}}(vector.y) << 16u),
                f32_to_{{dtype}}(vector.z) | (f32_to_{{dtype}}(vector.w) << 16u)
            );
        }
    #endif
}
