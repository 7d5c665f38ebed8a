// Bit fields of words and vectors that all invocations share, at places in which they differ.

struct Shared { words: vec4u, table: vec4u }

@group(0) @binding(0) var<storage, read> input: array<vec2u>;
@group(0) @binding(1) var<storage, read_write> output: array<array<u32, 12>>;
@group(0) @binding(2) var<uniform> given: Shared;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let offset = input[id.x].x;
    let count = input[id.x].y;
    let words = given.words;
    let signed = vec2u(extractBits(vec2i(words.xy), offset, count));
    let inserted = vec2u(insertBits(vec2i(words.xy), vec2i(words.zw), offset, count));
    output[id.x] = array(
        given.table[extractBits(words.x, offset % 16u, 9u) % 4u],
        given.table[extractBits(words.y, 3u, count % 16u) % 4u],
        given.table[insertBits(words.x, words.y, offset % 16u, 1u) % 4u],
        given.table[insertBits(words.x, words.z, 0u, count % 16u) % 4u],
        extractBits(words.zw, offset, count).x,
        extractBits(words.zw, offset, count).y,
        signed.x,
        signed.y,
        inserted.x,
        inserted.y,
        insertBits(words, words.yzwx, offset, count).w,
        extractBits(0x9e3779b9u, offset, count),
    );
}
