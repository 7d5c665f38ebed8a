// Writes `f32` values to the operand `name`. Every result of a tuned kernel passes through here.

#if item != "atomic<u32>"
// On CUDA the condition is a predicate. Around a branch, the compiler would move the loads that the
// value needs inside it, and wait for each.
fn {{name}}_store(at: u32, item: {{item}}, live: bool) {
    //> .reg .u64 to;
    //> mad.wide.u32 to, $at, {{item_bytes}}, ${{name}}_data;
    //> @$live st.global.{{ ({2: "b16", 4: "b32", 8: "v2.b32", 16: "v4.b32"})[item_bytes] }} [to], $item;
    if live {
        {{name}}_data[at] = item;
    }
}
#endif

#if not packed
fn {{name}}_set(at: u32, value: f32, live: bool) {
    #if dtype == "f32"
        {{name}}_store(at, value, live);
    #elif narrow
        {{name}}_store(at, bitcast<vec2<f16>>(pack_{{dtype}}(vec2(value, 0.0))).x, live);
    #else
        if live {
            // Nothing else writes this half of the word, so flipping the bits that differ sets it.
            let shift = at % 2u * 16u;
            let change = atomicLoad(&{{name}}_data[at >> 1u]) ^ (f32_to_{{dtype}}(value) << shift);
            atomicXor(&{{name}}_data[at >> 1u], change & (0xffffu << shift));
        }
    #endif
}
#endif

fn {{name}}_put(start: u32, indices: vec4<u32>, vector: vec4<f32>, end: u32) {
    #if not packed
        let at = {{name}}_positions(start, indices);
        #for lane in "xyzw"
            {{name}}_set(at.{{lane}}, vector.{{lane}}, indices.{{lane}} < end);
        #endfor
    #elif dtype == "f32"
        {{name}}_store((start + indices.x) >> 2u, vector, indices.x < end);
    #else
        let words = vec2(pack_{{dtype}}(vector.xy), pack_{{dtype}}(vector.zw));
        {{name}}_store((start + indices.x) >> 2u, words, indices.x < end);
    #endif
}
