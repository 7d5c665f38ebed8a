// Indices out of range in every address space. Not for trusted translation.

@group(0) @binding(0) var<storage, read> input: array<u32>;
@group(0) @binding(1) var<storage, read_write> output: array<u32>;

@group(0) @binding(2) var<uniform> table: array<vec4u, 4>;
@group(0) @binding(3) var<storage, read_write> counters: array<atomic<u32>>;
var<workgroup> before: array<u32, 1001>;
var<workgroup> after: array<u32, 64>;

@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) i: u32) {
    let wild = input[i];
    let zero = before[i * 15u] + before[1000] + after[i];
    workgroupBarrier();
    before[wild] = 1u;
    var local: array<u32, 64>;
    local[wild + 2u] = 4u;
    output[wild] = 9u;
    let old = atomicAdd(&counters[wild], 1u);
    workgroupBarrier();
    output[i] = zero + after[i] + input[wild] + old + before[wild] + local[wild + 2u] + table[wild].x;
    after[i] = 1000u;
}
