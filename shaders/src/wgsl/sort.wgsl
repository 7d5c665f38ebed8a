// A bitonic sort of `entries` as 64-bit numbers. `p.length` is a power of two, and `p.run` is the
// length of the sorted runs that this pass works towards. Runs alternate in direction.

var<workgroup> tile: array<vec2<u32>, 512>;

// The first of the two entries that a comparison orders.
fn lower_of(pair: u32, gap: u32) -> u32 {
    return 2u * pair - (pair & (gap - 1u));
}

fn order_across_tiles(pair: u32, gap: u32) {
    let at = lower_of(pair, gap);
    let a = entries[at];
    let b = entries[at + gap];
    if less_wide(b, a) == ((at & p.run) == 0u) {
        entries[at] = b;
        entries[at + gap] = a;
    }
}

fn load_tile(group: u32, thread: u32) {
    tile[thread] = entries[group * 512u + thread];
    tile[thread + 256u] = entries[group * 512u + thread + 256u];
}

// Does the comparisons that stay within the tile, for runs from `first_run` up, and stores it.
fn sort_tile(group: u32, thread: u32, first_run: u32) {
    let start = group * 512u;
    for (var run = first_run; run <= p.run; run <<= 1u) {
        for (var gap = min(run >> 1u, 256u); gap > 0u; gap >>= 1u) {
            workgroupBarrier();
            let at = lower_of(thread, gap);
            let a = tile[at];
            let b = tile[at + gap];
            if less_wide(b, a) == (((start + at) & run) == 0u) {
                tile[at] = b;
                tile[at + gap] = a;
            }
        }
    }
    workgroupBarrier();
    for (var at = thread; at < min(p.length, 512u); at += 256u) {
        entries[start + at] = tile[at];
    }
}
