// A team of `p.team` neighbours takes one column of `b`, and its dot product with each row of `a`.

fn add(a: f32, b: f32) -> f32 {
    return a + b;
}

fn run(group: u32, thread: u32) {
    let member = thread & (p.team - 1u);
    let part = group % p.parts;
    let item = group / p.parts * (THREADS / p.team) + thread / p.team;
    let batch = min(item, p.columns - 1u) / p.n;
    let column = item % p.n;
    let a_at = a_start(batch);
    let b_at = b_start(batch) + column * p.b_column;
    let end = min((part + 1u) * p.part_length, p.k);

    var sums: array<vec4<f32>, ROWS>;
    for (var first = part * p.part_length; first < end; first += 4u * TURNS * p.team) {
        var b: array<vec4<f32>, TURNS>;
        for (var turn = 0u; turn < TURNS; turn++) {
            let steps = first + quad_indices(turn, member, p.team, PACKED);
            b[turn] = b_quad(b_at, confine(steps, end, PACKED));
        }
        for (var turn = 0u; turn < TURNS; turn++) {
            let steps = first + quad_indices(turn, member, p.team, PACKED);
            let live = before(steps, end, PACKED);
            for (var row = 0u; row < ROWS; row++) {
                let a = a_quad(a_at + min(row, p.m - 1u) * p.a_row, confine(steps, end, PACKED));
                sums[row] = select(sums[row], fma(a, b[turn], sums[row]), live);
            }
        }
    }

    let start = out_start(batch) + part * p.out_part + column * p.out_step;
    for (var row = 0u; row < ROWS; row++) {
        let sum = team_sum(quad_sum(sums[row]), thread, 1u, p.team);
        if member == 0u && item < p.columns && row < p.m {
            out_set(start + row * p.out_row, sum);
        }
    }
}
