// Subgroup functions where lanes have branched, left a loop or returned.
diagnostic(off, subgroup_uniformity);

@group(0) @binding(0) var<storage, read> input: array<u32>;
@group(0) @binding(1) var<storage, read_write> output: array<array<u32, 8>>;

fn among_small(x: u32) -> u32 {
    for (var i = 0u; i < x % 5u; i++) {
        if (x + i) % 7u == 0u { return 0u; }
    }
    return subgroupAdd(x);
}

@compute @workgroup_size(48)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let x = input[id.x];
    if x % 2u == 0u {
        output[id.x][0] = u32(subgroupAdd(f32(x)));
    } else {
        output[id.x][0] = subgroupExclusiveAdd(x);
    }
    output[id.x][1] = u32(subgroupAdd(f32(x)));

    var total = 0u;
    for (var i = 0u; i < x % 8u; i++) {
        if x % 3u == 0u {
            if i == 2u { break; }
            if i == 0u { continue; }
        }
        total += subgroupAdd(x);
    }
    output[id.x][2] = total;
    output[id.x][3] = among_small(x);

    switch x % 4u {
        case 0u, 1u: { output[id.x][4] = subgroupBallot().x; }
        default: { output[id.x][4] = subgroupBroadcastFirst(x); }
    }
    if x % 5u == 0u { return; }
    output[id.x][5] = subgroupBallot(true).x;
    if x > 300u {
        if x % 2u == 0u { return; }
    }
    output[id.x][6] = u32(subgroupMax(f32(x)));
    output[id.x][7] = subgroupBallot().x;
}
