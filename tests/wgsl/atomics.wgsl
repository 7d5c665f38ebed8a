// Every atomic function, on storage and workgroup memory.

struct Totals {
    words: array<atomic<u32>, 10>,
    signed: array<atomic<i32>, 2>,
    wide: array<atomic<u64>, 2>,
    float: atomic<f32>,
}

@group(0) @binding(0) var<storage, read> input: array<u32>;
@group(0) @binding(1) var<storage, read_write> output: Totals;
var<workgroup> local_sum: atomic<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) i: u32) {
    let x = input[id.x];
    if i == 0u { atomicStore(&local_sum, 1u); }
    workgroupBarrier();
    atomicAdd(&local_sum, x);
    workgroupBarrier();
    if i == 0u { atomicAdd(&output.words[0], atomicLoad(&local_sum)); }
    atomicSub(&output.words[1], x);
    atomicMax(&output.words[2], x - 500u);
    atomicOr(&output.words[3], x);
    atomicXor(&output.words[4], x);
    atomicAnd(&output.words[5], x | 0xff00u);
    atomicMin(&output.words[6], x + 7u);
    // What is swapped out and what is left add up to what was swapped in.
    atomicAdd(&output.words[7], atomicExchange(&output.words[8], 3u));
    var seen = atomicLoad(&output.words[9]);
    loop {
        let result = atomicCompareExchangeWeak(&output.words[9], seen, seen + x);
        if result.exchanged { break; }
        seen = result.old_value;
    }
    atomicMin(&output.signed[0], i32(x) - 500);
    atomicMax(&output.signed[1], i32(x) - 500);
    atomicAdd(&output.wide[0], u64(x) << 30u);
    atomicMax(&output.wide[1], u64(x) << 30u);
    atomicAdd(&output.float, f32(x));
}
