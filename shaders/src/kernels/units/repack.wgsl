// An invocation writes one chunk of a line.

fn four(start: u32, first: u32) -> vec4<f32> {
    let indices = first + LANES;
    return or_zero(source_load(start, confine(indices, p.length, false)), before(indices, p.length, false));
}

fn run(group: u32, thread: u32) {
    let line = (group / p.strips * (THREADS >> p.across_bits)) + (thread >> p.across_bits);
    let chunk = ((group % p.strips) << p.across_bits) + (thread & ((1u << p.across_bits) - 1u));
    if line >= p.lines || chunk >= p.chunks {
        return;
    }
    let start = source_start(line);
    #if dtype == "f32"
        let words = bitcast<vec4<u32>>(four(start, 4u * chunk));
    #else
        let low = four(start, 8u * chunk);
        let high = four(start, 8u * chunk + 4u);
        let words = vec4(pack_{{dtype}}(low.xy), pack_{{dtype}}(low.zw), pack_{{dtype}}(high.xy), pack_{{dtype}}(high.zw));
    #endif
    chunks[line * p.chunks + chunk] = words;
}
