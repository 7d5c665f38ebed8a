// A tile of `a * b`. While one panel is multiplied the next is on its way from memory, and while one
// step is multiplied the next is on its way from the panel.

// A bank's invocations, down and across.
const DOWN = 4u;
const ACROSS = 8u;

var<private> sums: array<array<vec4<f32>, B_QUADS>, 4u * A_QUADS>;

fn accumulate(a: array<vec4<f32>, A_QUADS>, b: array<vec4<f32>, B_QUADS>) {
    for (var i = 0u; i < A_QUADS; i++) {
        for (var j = 0u; j < B_QUADS; j++) {
            for (var lane = 0u; lane < 4u; lane++) {
                sums[4u * i + lane][j] = fma(vec4(a[i][lane]), b[j], sums[4u * i + lane][j]);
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

    // The first panel takes the odd steps, which leaves the loop with no edge to check.
    let first = part * p.part_length;
    let steps = min(p.part_length, p.k - first);
    let odd_steps = (steps - 1u) % DEPTH + 1u;
    var a_at = a_start(batch) + first * p.a_k;
    var b_at = b_start(batch) + first * p.b_k;
    a_fetch(thread, a_at, tile_row, p.m, odd_steps);
    b_fetch(thread, b_at, tile_column, p.n, odd_steps);
    a_at += odd_steps * p.a_k;
    b_at += odd_steps * p.b_k;
    a_stash(thread, 0u);
    b_stash(thread, 0u);
    workgroupBarrier();

    var panel = 0u;
    var a = a_fragment(0u, 0u, row_quad, DOWN);
    var b = b_fragment(0u, 0u, column_quad, ACROSS);
    for (var left = (steps + DEPTH - 1u) / DEPTH; left > 0u; left--) {
        if left > 1u {
            a_fetch(thread, a_at, tile_row, p.m, DEPTH);
            b_fetch(thread, b_at, tile_column, p.n, DEPTH);
        }
        a_at += DEPTH * p.a_k;
        b_at += DEPTH * p.b_k;
        for (var step = 0u; step < DEPTH; step++) {
            if step == DEPTH - 1u {
                panel ^= 1u;
                a_stash(thread, panel);
                b_stash(thread, panel);
                workgroupBarrier();
            }
            let next_a = a_fragment(panel, (step + 1u) % DEPTH, row_quad, DOWN);
            let next_b = b_fragment(panel, (step + 1u) % DEPTH, column_quad, ACROSS);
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
