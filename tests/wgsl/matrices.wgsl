// Vector geometry and matrices.

@group(0) @binding(0) var<storage, read> input: array<mat4x4f>;
@group(0) @binding(1) var<storage, read_write> output: array<vec4f>;

var<private> cursor: u32;

fn put(value: vec4f) {
    output[cursor] = value;
    cursor++;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    cursor = id.x * 12u;
    var m = input[id.x];
    let a = m[0];
    let b = m[1];
    let wide = mat3x2f(a.xy, a.zw, b.xy);
    let square = mat3x3f(a.xyz, b.xyz, m[2].xyz);
    put(m * a); put(a * m); put((m * m)[2]); put((transpose(m) * 2.0 + m - m * 0.5)[id.x % 4u]);
    put(vec4f(wide * b.xyz, (wide * square)[1]));
    put(vec4f(b.zw * wide, determinant(square)));
    put(vec4f(determinant(m), dot(a, b), length(a), distance(a, b)));
    put(vec4f(cross(a.xyz, b.xyz), transpose(wide)[1][2]));
    put(reflect(a, b)); put(faceForward(a, b, m[2]));
    put(refract(normalize(a), normalize(b), 0.5));
    m[id.x % 4u][id.x / 4u % 4u] = 9.0;
    put(m[1] + m[2]);
}
