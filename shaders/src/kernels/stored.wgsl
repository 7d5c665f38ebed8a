// Where the vectors of the operand `name` lie, and what they hold.

alias {{name}}_Stored = {{item if packed else "vec4<f32>"}};

fn {{name}}_positions(start: u32, indices: vec4<u32>) -> vec4<u32> {
    return start + indices * {{step}};
}

fn {{name}}_widen(stored: {{name}}_Stored) -> vec4<f32> {
    #if not packed or dtype == "f32"
        return stored;
    #elif dtype == "bool"
        return vec4<f32>((vec4(stored) >> (LANES * 8u)) & vec4(255u));
    #else
        return vec4(unpack_{{dtype}}(stored.x), unpack_{{dtype}}(stored.y));
    #endif
}
