// The functions that are approximated.
enable f16;

@group(0) @binding(0) var<storage, read> input: array<vec2f>;
@group(0) @binding(1) var<storage, read_write> output: array<f32>;

var<private> cursor: u32;

fn put(value: f32) {
    output[cursor] = value;
    cursor++;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    cursor = id.x * 20u;
    let x = input[id.x].x;
    let unit = input[id.x].y;
    put(exp(x)); put(exp2(x)); put(log(abs(x))); put(log2(abs(x))); put(pow(abs(x), unit));
    put(sin(x)); put(cos(x)); put(tan(unit)); put(sinh(x)); put(cosh(x)); put(tanh(x));
    put(asin(unit)); put(acos(unit)); put(atan(x)); put(atan2(unit, x));
    put(asinh(x)); put(acosh(abs(x) + 1.5)); put(atanh(unit));
    put(exp2(x - 135.0) * 0x1p100 * 0x1p20); put(f32(exp(f16(unit))));
}
