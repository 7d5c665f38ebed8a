// Branches, loops, calls and pointers.

@group(0) @binding(0) var<storage, read> input: array<u32>;
@group(0) @binding(1) var<storage, read_write> output: array<u32>;

var<private> cursor: u32;

fn put(value: u32) {
    output[cursor] = value;
    cursor++;
}

override ROUNDS: u32 = 5u;
override WIDTH: u32 = 32u;
override SIZE = WIDTH * 2u;

struct Pair { low: u32, high: u32 }

fn collatz(start: u32) -> u32 {
    var n = start;
    for (var steps = 0u; steps < 500u; steps++) {
        if n <= 1u { return steps; }
        if n % 2u == 0u { n /= 2u; continue; }
        n = 3u * n + 1u;
    }
    return 500u;
}

fn swap(a: ptr<function, u32>, b: ptr<function, u32>) {
    let first = *a;
    *a = *b;
    *b = first;
}

fn sorted(a: u32, b: u32) -> Pair {
    if a < b { return Pair(a, b); } else if a == b { return Pair(0u, 0u); }
    return Pair(b, a);
}

fn counted(count: ptr<function, u32>) -> bool {
    *count += 1u;
    return true;
}

@compute @workgroup_size(SIZE)
fn main(@builtin(global_invocation_id) id: vec3u) {
    cursor = id.x * 12u;
    let x = input[id.x];
    put(collatz(x));

    var a = 1u;
    var b = 2u;
    for (var i = 0u; i < x % 7u; i++) { swap(&a, &b); }
    put(a * 10u + b);

    var total = 0u;
    for (var i = 0u; i < ROUNDS; i++) {
        switch (x + i) % 6u {
            case 0u, 3u: { total += 1u; }
            case 1u: { continue; }
            case 4u, default: { if x > 500u { break; } total += 100u; }
            case 2u: { total *= 2u; }
        }
        total += 1000u;
    }
    put(total);

    var n = 0u;
    var last = 0u;
    loop {
        var fresh: u32;
        fresh += n;
        let doubled = fresh * 2u;
        continuing {
            last = doubled;
            n++;
            break if n > x % 9u;
        }
    }
    put(last);

    var found = 99u;
    for (var i = 0u; i < 8u; i++) {
        if ((x >> i) & 1u) == 1u { found = i; break; }
    }
    put(found);

    let pair = sorted(x % 5u, x % 3u);
    put(pair.low * 10u + pair.high);

    var calls = 0u;
    if (x % 2u == 0u && counted(&calls)) || (x % 3u == 0u && counted(&calls)) { calls += 10u; }
    put(calls);

    var odd = false;
    var sum = 0u;
    var i = 0u;
    while i < x % 11u {
        for (var j = 0u; j < i; j++) { sum += j * i; }
        odd = !odd;
        i++;
    }
    put(sum * 2u + u32(odd));

    for (var k = 0u; k < x % 4u; k++) { put(k + 1u); }
    if x % 2u == 1u { return; }
    output[id.x * 12u + 11u] = 7u;
}
