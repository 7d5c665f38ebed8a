// A tile of `a * b`. While one panel is multiplied the next is on its way from memory, and while one
// step is multiplied the next is on its way from the panel.

// A bank's invocations, down and across.
const DOWN = 4u;
const ACROSS = 8u;

var<private> sums: array<array<vec4<f32>, B_QUADS>, 4u * A_QUADS>;

// Rows run in turn forwards and backwards, so that every product shares a factor with the one before
// it, which the hardware then needn't read again.
fn accumulate(a: array<vec4<f32>, A_QUADS>, b: array<vec4<f32>, B_QUADS>) {
    for (var i = 0u; i < A_QUADS; i++) {
        for (var lane = 0u; lane < 4u; lane++) {
            for (var j = 0u; j < B_QUADS; j++) {
                for (var place = 0u; place < 4u; place++) {
                    const row = 4u * i + lane;
                    const quad = select(j, B_QUADS - 1u - j, lane % 2u == 1u);
                    const at = place ^ (lane % 2u * 3u);
                    sums[row][quad][at] = fma(a[i][lane], b[quad][at], sums[row][quad][at]);
                }
            }
        }
    }
}

fn run(group: u32, thread: u32) {
    let tile_column = group % p.tiles_across;
    let tile_row = group / p.tiles_across % p.tiles_down;
    let layer = group / p.tiles_across / p.tiles_down;
    let part = layer % p.parts;
    let batch = layer / p.parts;

    // Each four neighbours form a square, so that pairs of them read the same quad of either
    // panel, which the hardware serves at twice the rate.
    let bank = thread / 32u;
    let row_quad = bank / BANKS_ACROSS * (DOWN * A_QUADS) + thread % 2u + thread / 16u % 2u * 2u;
    let column_quad = bank % BANKS_ACROSS * (ACROSS * B_QUADS) + thread / 2u % ACROSS;

    let first = part * p.part_length;
    let steps = min(p.part_length, p.k - first);
    a_begin(thread, a_start(batch) + first * p.a_k, tile_row, p.m, steps, row_quad);
    b_begin(thread, b_start(batch) + first * p.b_k, tile_column, p.n, steps, column_quad);
    workgroupBarrier();

    var direction = 1u;
    var a = a_fragment(0u, DOWN);
    var b = b_fragment(0u, ACROSS);
    for (var left = (steps + DEPTH - 1u) / DEPTH; left > 0u; left--) {
        for (var step = 0u; step < DEPTH; step++) {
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
        }
    }

    let start = out_start(batch) + part * p.out_part;
    for (var i = 0u; i < A_QUADS; i++) {
        let rows = a_indices(tile_row, row_quad + i * DOWN);
        for (var lane = 0u; lane < 4u; lane++) {
            if rows[lane] < p.m {
                for (var j = 0u; j < B_QUADS; j++) {
                    let columns = b_indices(tile_column, column_quad + j * ACROSS);
                    out_put(start + rows[lane] * p.out_row, columns, sums[4u * i + lane][j], p.n);
                }
            }
        }
    }
}
