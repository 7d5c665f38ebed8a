// A tile of `a * b`, of which each subgroup sums a block of fragments. While one panel is multiplied
// the next is on its way from memory.

// A fragment's elements can be reached only through memory.
var<workgroup> results: array<vec4<f32>, THREADS * 2u>;

fn run(group: u32, thread: u32) {
    let tile_column = group % p.tiles_across;
    let tile_row = group / p.tiles_across % p.tiles_down;
    let layer = group / p.tiles_across / p.tiles_down;
    let part = layer % p.parts;
    let batch = layer / p.parts;

    let subgroup = thread / 32u;
    let first_row = subgroup / SUBGROUPS_ACROSS * A_FRAGMENTS;
    let first_column = subgroup % SUBGROUPS_ACROSS * B_FRAGMENTS;

    let first = part * p.part_length;
    let steps = min(p.part_length, p.k - first);
    let a_from = a_start(batch) + first * p.a_k;
    let b_from = b_start(batch) + first * p.b_k;
    a_fetch(thread, a_from, tile_row, p.m, 0u, steps);
    b_fetch(thread, b_from, tile_column, p.n, 0u, steps);

    var sums: array<array<coop_mat16x16<f32, C>, B_FRAGMENTS>, A_FRAGMENTS>;
    for (var done = 0u; done < steps; done += DEPTH) {
        let panel = done / DEPTH % 2u;
        a_stash(thread, panel);
        b_stash(thread, panel);
        a_fetch(thread, a_from, tile_row, p.m, done + DEPTH, steps);
        b_fetch(thread, b_from, tile_column, p.n, done + DEPTH, steps);
        workgroupBarrier();
        #filter unroll("slice", SLICES)
            var b: array<coop_mat16x16<f16, B>, B_FRAGMENTS>;
            #filter unroll("j", B_FRAGMENTS)
                b[j] = b_fragment(panel, first_column + j, slice);
            #endfilter
            #filter unroll("i", A_FRAGMENTS)
                let a = a_fragment(panel, first_row + i, slice);
                #filter unroll("j", B_FRAGMENTS)
                    sums[i][j] = coopMultiplyAdd(a, b[j], sums[i][j]);
                #endfilter
            #endfilter
        #endfilter
    }

    let start = out_start(batch) + part * p.out_part;
    #filter unroll("i", A_FRAGMENTS)
        #filter unroll("j", B_FRAGMENTS)
            coopStoreT(sums[i][j], &results[subgroup * 64u], 4u);
            workgroupBarrier();
            #filter unroll("turn", 2)
                let cell = thread % 32u + turn * 32u;
                let row = tile_row * TILE + (first_row + i) * 16u + cell / 4u;
                let columns = tile_column * TILE + (first_column + j) * 16u + cell % 4u * 4u + LANES;
                if row < p.m {
                    out_put(start + row * p.out_row, columns, results[subgroup * 64u + cell], p.n);
                }
            #endfilter
            workgroupBarrier();
        #endfilter
    #endfilter
}
