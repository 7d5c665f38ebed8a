// Conversions between integers of different widths. It is the source's sign that fills the new bits.

@group(0) @binding(0) var<storage, read> input: array<u64>;
@group(0) @binding(1) var<storage, read_write> output: array<array<u64, 10>>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let wide = input[id.x];
    let unsigned = u32(wide);
    let signed = i32(wide);
    output[id.x] = array(
        u64(unsigned),
        u64(signed),
        u64(i64(unsigned)),
        u64(i64(signed)),
        vec2<u64>(vec2i(1, signed)).y,
        u64(vec2<i64>(vec2u(1u, unsigned)).y),
        u64(u32(i64(wide))),
        u64(i32(i64(wide))),
        // Here only the suffix says that the number is a double.
        u64((1.5lf * 1e10lf) * (select(1.0lf, 2.0lf, signed < 0))),
        u64(i64(unsigned) < 0),
    );
}
