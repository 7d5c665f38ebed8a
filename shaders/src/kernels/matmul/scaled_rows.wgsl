// A workgroup takes a strip of `b`, `p.across` quads wide, and sums its rows, each scaled by an
// element of `a`. The invocations that share a quad of columns share out the rows.

fn run(group: u32, thread: u32) {
    let part = group / p.strips % p.parts;
    let batch = group / p.strips / p.parts;
    let columns = quad_indices(group % p.strips, thread & (p.across - 1u), p.across, PACKED);
    let safe_columns = confine(columns, p.n, PACKED);
    let a_at = a_start(batch);
    let b_at = b_start(batch);
    let down = THREADS / p.across;
    let end = min((part + 1u) * p.part_length, p.k);

    var sums: array<vec4<f32>, ROWS>;
    for (var first = part * p.part_length + thread / p.across; first < end; first += TURNS * down) {
        var b: array<vec4<f32>, TURNS>;
        for (var turn = 0u; turn < TURNS; turn++) {
            b[turn] = b_quad(b_at + min(first + turn * down, end - 1u) * p.b_k, safe_columns);
        }
        for (var turn = 0u; turn < TURNS; turn++) {
            let step = first + turn * down;
            for (var row = 0u; row < ROWS; row++) {
                let a = a_get(a_at + min(row, p.m - 1u) * p.a_row + min(step, end - 1u) * p.a_step);
                sums[row] = select(sums[row], fma(vec4(a), b[turn], sums[row]), step < end);
            }
        }
    }

    let start = out_start(batch) + part * p.out_part;
    for (var row = 0u; row < ROWS; row++) {
        let sum = team_sum(sums[row], thread, p.across, THREADS);
        if thread < p.across && row < p.m {
            out_put(start + row * p.out_row, columns, sum, p.n);
        }
    }
}
