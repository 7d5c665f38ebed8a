// Workgroup memory and barriers: a scan, then a broadcast.

@group(0) @binding(0) var<storage, read> input: array<u32>;
@group(0) @binding(1) var<storage, read_write> output: array<vec2u>;

var<workgroup> sums: array<u32, 96>;
var<workgroup> flags: array<bool, 96>;
var<workgroup> total: u32;

@compute @workgroup_size(96)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) i: u32) {
    sums[i] = input[id.x];
    flags[i] = input[id.x] % 2u == 1u;
    for (var step = 1u; step < 96u; step *= 2u) {
        workgroupBarrier();
        var below = 0u;
        if i >= step { below = sums[i - step]; }
        workgroupBarrier();
        sums[i] += below;
    }
    if i == 95u { total = sums[i]; }
    output[id.x].x = sums[i];
    storageBarrier();
    let mirrored = output[id.x - i + 95u - i].x;
    output[id.x].y = workgroupUniformLoad(&total) + mirrored + u32(flags[95u - i]);
}
