// C = AᵀB in 128×128 tiles, 8×8 to a thread, written with loops and arrays.

struct Sizes { m: u32, n: u32, k: u32 }

@group(0) @binding(0) var<storage, read> a: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> c: array<vec4f>;
@group(0) @binding(2) var<storage, read> b: array<vec4f>;
var<immediate> sizes: Sizes;
var<workgroup> tile_a: array<vec4f, 256>;
var<workgroup> tile_b: array<vec4f, 256>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let x = thread % 16u;
    let y = thread / 16u;
    var sums: array<array<vec4f, 2>, 8>;
    for (var start = 0u; start < sizes.k; start += 8u) {
        let row = start + thread / 32u;
        tile_a[thread] = a[row * (sizes.m / 4u) + group.y * 32u + thread % 32u];
        tile_b[thread] = b[row * (sizes.n / 4u) + group.x * 32u + thread % 32u];
        workgroupBarrier();
        for (var k = 0u; k < 8u; k++) {
            var left: array<vec4f, 2>;
            var right: array<vec4f, 2>;
            for (var half = 0u; half < 2u; half++) {
                left[half] = tile_a[k * 32u + half * 16u + y];
                right[half] = tile_b[k * 32u + half * 16u + x];
            }
            for (var i = 0u; i < 8u; i++) {
                for (var j = 0u; j < 2u; j++) {
                    sums[i][j] += left[i / 4u][i % 4u] * right[j];
                }
            }
        }
        workgroupBarrier();
    }
    for (var i = 0u; i < 8u; i++) {
        let row = group.y * 128u + i / 4u * 64u + y * 4u + i % 4u;
        for (var j = 0u; j < 2u; j++) {
            c[row * (sizes.n / 4u) + group.x * 32u + j * 16u + x] = sums[i][j];
        }
    }
}
