// What loops leave behind, when invocations leave them at different times and by different ways.

@group(0) @binding(0) var<storage, read> input: array<u32>;
@group(0) @binding(1) var<storage, read_write> output: array<array<u64, 8>>;

// The first trip on which the sum of squares passes the limit, unless that takes too long.
fn first_past(limit: u32) -> u32 {
    var sum = 0u;
    for (var trip = 0u; trip < 12u; trip++) {
        sum += trip * trip;
        if sum > limit || trip + 990u == limit { return trip; }
    }
    return sum;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let x = input[id.x];
    var n = (u64(x) << 30u) + 1;
    var peak = n;
    var steps = 0u;
    while n > 1 && (steps < 150u || (steps < 200u && x % 2u == 0u)) {
        if n % 2 == 0 { n /= 2; } else { n = 3 * n + 1; }
        peak = max(peak, n);
        steps++;
    }
    var digits = 0u;
    var rest = x;
    var sums = 0u;
    loop {
        var trips = 0u;
        for (; trips < rest % 10u; trips++) { sums += digits + 1u; }
        sums += 100u * trips;
        continuing {
            digits++;
            rest /= 10u;
            break if rest == 0u;
        }
    }
    var held: array<u32, 4>;
    for (var filled = 0u; filled < 4u; filled++) {
        let key = (x >> (2u * filled)) % 8u;
        var at = filled;
        for (; at > 0u && held[at - 1u] > key; at--) { held[at] = held[at - 1u]; }
        held[at] = key;
    }
    let sorted = dot(vec4(held[0], held[1], held[2], held[3]), vec4(1000u, 100u, 10u, 1u));
    output[id.x] = array(
        n, peak, u64(steps), u64(digits), u64(sums), u64(sorted), u64(first_past(x)), u64(rest)
    );
}
