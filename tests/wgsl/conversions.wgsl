// Conversions, bit casts and packing.
enable f16, wgpu_f64;

@group(0) @binding(0) var<storage, read> input: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> output: array<u32>;

var<private> cursor: u32;

fn put(value: u32) {
    output[cursor] = value;
    cursor++;
}

fn put_floats(values: vec4f) {
    for (var i = 0; i < 4; i++) { put(bitcast<u32>(values[i])); }
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    cursor = id.x * 48u;
    let v = input[id.x];
    let large = v.x * 4294967296.0;
    let word = bitcast<u32>(v.y);
    let small = vec4i(v * 200.0);
    put(u32(large)); put(u32(i32(large))); put(u32(i32(f64(large)))); put(u32(i64(large) >> 8u));
    put(u32(i32(f16(large)))); put(bitcast<u32>(quantizeToF16(v.x)));
    put(pack4x8snorm(v)); put(pack4x8unorm(v)); put(pack2x16snorm(v.xy)); put(pack2x16unorm(v.xy));
    put(pack2x16float(v.zw)); put(bitcast<u32>(vec2<f16>(v.wz)));
    put(pack4xI8(small)); put(pack4xI8Clamp(small));
    put(pack4xU8(vec4u(small))); put(pack4xU8Clamp(vec4u(small)));
    put(u32(dot4I8Packed(word, 0x80ff0103u))); put(dot4U8Packed(word, 0x80ff0103u));
    put(u32(bitcast<u64>(f64(v.x)) >> 32u)); put(u32((u64(word) | (5lu << 32u)) >> 4u));
    put_floats(unpack4x8snorm(word)); put_floats(unpack4x8unorm(word));
    put_floats(vec4f(unpack2x16snorm(word), unpack2x16unorm(word)));
    put_floats(vec4f(unpack2x16float(word & 0xbfffbfffu), vec2f(bitcast<vec2<f16>>(0x3c00c000u))));
    put_floats(vec4f(unpack4xI8(word))); put_floats(vec4f(unpack4xU8(word)));
    put_floats(select(v.wzyx, v, v > vec4f()) * f32(any(v > vec4f(1.0)) | all(v < vec4f(0.5))));
}
