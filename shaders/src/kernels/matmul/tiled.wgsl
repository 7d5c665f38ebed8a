// A tile of `a * b`. While one panel is multiplied the next is on its way from memory, and while one
// step is multiplied the next is on its way from the panel.

// A warp's invocations, down and across.
const DOWN = 4u;
const ACROSS = 8u;

var<private> sums: array<array<vec4<f32>, B_VECTORS>, 4u * A_VECTORS>;

#if compensated
var<private> totals: array<array<vec4<f32>, B_VECTORS>, 4u * A_VECTORS>;

// Moves the sums of the last few trips to the totals.
fn carry_sums() {
    #filter unroll("row", 4 * A_VECTORS)
        #filter unroll("j", B_VECTORS)
            let sum = carry(totals[row][j], sums[row][j]);
            totals[row][j] = sum.total;
            sums[row][j] = sum.rest;
        #endfilter
    #endfilter
}
#endif

// Rows run in turn forwards and backwards, so that every product shares a factor with the one before
// it, which the hardware then needn't read again.
fn accumulate(a: array<vec4<f32>, A_VECTORS>, b: array<vec4<f32>, B_VECTORS>) {
    #filter unroll("i", A_VECTORS)
        #filter unroll("lane", 4)
            #filter unroll("j", B_VECTORS)
                #filter unroll("place", 4)
                    const row = 4u * i + lane;
                    const vector = select(j, B_VECTORS - 1u - j, lane % 2u == 1u);
                    const at = place ^ (lane % 2u * 3u);
                    sums[row][vector][at] = fma(a[i][lane], b[vector][at], sums[row][vector][at]);
                #endfilter
            #endfilter
        #endfilter
    #endfilter
}

fn run(group: u32, thread: u32) {
    let tile_column = group % p.tiles_across;
    let tile_row = group / p.tiles_across % p.tiles_down;
    let layer = group / p.tiles_across / p.tiles_down;
    let part = layer % p.parts;
    let batch = layer / p.parts;

    // Each four neighbours form a square, so that pairs of them read the same vector of either
    // panel, which the hardware serves at twice the rate.
    let warp = thread / 32u;
    let row_vector = warp / WARPS_ACROSS * (DOWN * A_VECTORS) + thread % 2u + thread / 16u % 2u * 2u;
    let column_vector = warp % WARPS_ACROSS * (ACROSS * B_VECTORS) + thread / 2u % ACROSS;

    let first = part * p.part_length;
    let steps = min(p.part_length, p.k - first);
    a_begin(thread, a_start(batch), first, tile_row, p.m, steps, row_vector);
    b_begin(thread, b_start(batch), first, tile_column, p.n, steps, column_vector);
    workgroupBarrier();

    var direction = 1u;
    var a = a_fragment(0u, DOWN);
    var b = b_fragment(0u, ACROSS);
    for (var left = (steps + DEPTH - 1u) / DEPTH; left > 0u; left--) {
        #filter unroll("step", DEPTH)
            if step == DEPTH - 1u {
                a_swap(direction);
                b_swap(direction);
                direction = 0u - direction;
                a_stash();
                b_stash();
                // Loaded here, the next panel has a whole trip to arrive, and no compiler can delay
                // it. The last trips load a panel again, which costs less than a branch on each.
                let advance = select(0u, DEPTH, left > 2u);
                a_fetch(advance);
                b_fetch(advance);
                workgroupBarrier();
            }
            let next_a = a_fragment((step + 1u) % DEPTH, DOWN);
            let next_b = b_fragment((step + 1u) % DEPTH, ACROSS);
            accumulate(a, b);
            a = next_a;
            b = next_b;
        #endfilter
        #if compensated
            // The last trip is one of these.
            if left % PLAIN_TRIPS == 1u {
                carry_sums();
            }
        #endif
    }

    let place = result_place(batch, part * p.out_part);
    #filter unroll("i", A_VECTORS)
        let rows = a_indices(tile_row, row_vector + i * DOWN);
        #filter unroll("j", B_VECTORS)
            let columns = b_indices(tile_column, column_vector + j * ACROSS);
            var terms: array<Terms, 4>;
            #filter unroll("lane", 4)
                terms[lane] = result_terms(place, rows[lane], columns);
            #endfilter
            #filter unroll("lane", 4)
                let sum = {{"totals" if compensated else "sums"}}[4u * i + lane][j];
                result_put(place, rows[lane], columns, sum, terms[lane]);
            #endfilter
        #endfilter
    #endfilter
}
