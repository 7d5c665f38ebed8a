// The matrix units' instructions, and those that feed them. The functions that are inline PTX have
// bodies only to be valid WGSL, and to name the variables that they use.

// A chunk of an operand, and whether it exists. One that doesn't is taken as zeros.
struct Source {
    at: u32,
    live: bool,
}

#if instructions == "cooperative"

// Two items make a chunk. A fragment can be loaded only from an array of its own scalar.
var<workgroup> tiles: array<vec4<f16>, 2u * TILE_CHUNKS>;

fn stash(at: u32, chunk: vec4<u32>) {
    tiles[2u * at] = bitcast<vec4<f16>>(chunk.xy);
    tiles[2u * at + 1u] = bitcast<vec4<f16>>(chunk.zw);
}

alias Left = coop_mat{{FRAGMENT}}x{{FRAGMENT}}<f16, A>;
alias Right = coop_mat{{FRAGMENT}}x{{FRAGMENT}}<f16, B>;
alias Product = coop_mat{{FRAGMENT}}x{{FRAGMENT}}<f32, C>;

fn warp_of(thread: u32) -> u32 {
    return thread / WARP;
}

#else

var<workgroup> tiles: array<vec4<u32>, TILE_CHUNKS>;

// The shuffle tells the compiler that the result is the same across the warp.
fn warp_of(thread: u32) -> u32 {
    //> .version 7.5
    //> .minnctapersm {{resident}}
    //> .reg .u32 warp;
    //> shr.u32 warp, $thread, 5;
    //> shfl.sync.idx.b32 $result, warp, 0, 31, -1;
    return 0u;
}

fn warp_barrier() {
    //> bar.warp.sync -1;
}

// The address of `tiles`, in bytes.
fn tiles_address() -> u32 {
    //> mov.u32 $result, $tiles;
    return tiles[0].x;
}

// Closes a group of asynchronous copies.
fn commit_copies() {
    //> cp.async.commit_group;
}

// Waits until at most the last `pending` groups of this invocation's copies are in flight.
fn await_copies(pending: u32) {
    //> cp.async.wait_group $pending;
}

#endif

#if instructions == "warp"

// Four blocks of 8 lines by one chunk. Each lane gives the address of one line.
fn load_blocks(address: u32) -> vec4<u32> {
    //> ldmatrix.sync.aligned.m8n8.x4.shared.b16 $result, [$address];
    return vec4<u32>();
}

fn load_transposed_blocks(address: u32) -> vec4<u32> {
    //> ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 $result, [$address];
    return vec4<u32>();
}

// The multiplication would cut the low bits off, which biases every product towards zero.
fn round_to_tf32(bits: u32) -> u32 {
    //> cvt.rna.tf32.f32 $result, $bits;
    return 0u;
}

// `sums + a * b`, for 16 rows by 8 columns.
fn multiply_add(a: vec4<u32>, b: vec2<u32>, sums: vec4<f32>) -> vec4<f32> {
    //> mma.sync.aligned.m16n8k{{2 * PER_CHUNK}}.row.col.f32.{{element}}.{{element}}.f32 $result, $a, $b, $sums;
    return vec4<f32>();
}

#elif instructions == "warpgroup"

// `tiles` as a matrix descriptor counts it, in chunks.
fn tiles_descriptor() -> u32 {
    return (tiles_address() >> 4u) & 0x3fffu;
}

// Lets `wgmma` see what this invocation has written to workgroup memory.
fn publish_tiles() {
    //> fence.proxy.async.shared::cta;
}

// A group of `wgmma`s lies between these two. Its registers may not be touched until it is awaited.
fn begin_products() {
    //> .version 8.0
    //> .target sm_90a
    //> wgmma.fence.sync.aligned;
}

fn commit_products() {
    //> wgmma.commit_group.sync.aligned;
}

fn await_products(pending: u32) {
    //> wgmma.wait_group.sync.aligned $pending;
}

#endif
