// Integers and bytes. A "wide" number is 64 bits as two words, low word first: it needs no feature.

fn words_of(bits: u64) -> vec2<u32> {
    return vec2(u32(bits), u32(bits >> 32u));
}

fn join_words(words: vec2<u32>) -> u64 {
    return (u64(words.y) << 32u) | u64(words.x);
}

fn add_wide(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + select(0u, 1u, low < a.x));
}

fn less_wide(a: vec2<u32>, b: vec2<u32>) -> bool {
    return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn multiply_wide(a: u32, b: u32) -> vec2<u32> {
    let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return vec2(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

// The upper word of `(high, low) << count`, for a count below 32.
fn funnel_left(high: u32, low: u32, count: u32) -> u32 {
    return (high << count) | ((low >> 1u) >> (31u - count));
}

fn sign_extend(bits: u32) -> vec2<u32> {
    return vec2(bits, 0u - (bits >> 31u));
}

// A negative index counts from the end of its axis.
fn from_end(index: vec2<u32>, length: vec2<u32>) -> vec2<u32> {
    return add_wide(index, length * (index.y >> 31u));
}

// `index` if it is below `extent`, else all ones.
fn within(index: vec2<u32>, extent: u32) -> u32 {
    return select(0xffffffffu, index.x, (index.y == 0u) & (index.x < extent));
}

fn leading_zeros_i32(x: i32) -> i32 {
    return i32(countLeadingZeros(bitcast<u32>(x)));
}

// Vulkan counts bits only in 32-bit integers.
fn leading_zeros_i64(x: i64) -> i64 {
    let bits = words_of(bitcast<u64>(x));
    return i64(countLeadingZeros(bits.y) + select(0u, countLeadingZeros(bits.x), bits.y == 0u));
}

fn count_ones_i64(x: i64) -> i64 {
    let bits = words_of(bitcast<u64>(x));
    return i64(countOneBits(bits.x) + countOneBits(bits.y));
}

// The first `bytes` bytes of `fresh`, then the rest of `old`.
fn overlay4(old: u32, fresh: u32, bytes: u32) -> u32 {
    let mask = select((1u << ((bytes & 3u) * 8u)) - 1u, 0xffffffffu, bytes >= 4u);
    return (fresh & mask) | (old & ~mask);
}

fn overlay8(old: vec2<u32>, fresh: vec2<u32>, bytes: u32) -> vec2<u32> {
    return vec2(overlay4(old.x, fresh.x, bytes), overlay4(old.y, fresh.y, max(bytes, 4u) - 4u));
}

fn overlay16(old: vec4<u32>, fresh: vec4<u32>, bytes: u32) -> vec4<u32> {
    return vec4(overlay8(old.xy, fresh.xy, bytes), overlay8(old.zw, fresh.zw, max(bytes, 8u) - 8u));
}
