// A segment of `p.segment_size` neighbours takes one column of `b`, and its dot product with each
// row of `a`.

fn add(a: f32, b: f32) -> f32 {
    return a + b;
}

fn run(group: u32, thread: u32) {
    let member = thread & (p.segment_size - 1u);
    let part = group % p.parts;
    let item = group / p.parts * (THREADS / p.segment_size) + thread / p.segment_size;
    let batch = min(item, p.columns - 1u) / p.n;
    let column = item % p.n;
    let a_at = a_start(batch);
    let b_at = b_start(batch) + column * p.b_column;
    let end = min((part + 1u) * p.part_length, p.k);

    var sums: array<vec4<f32>, ROWS>;
    for (var first = part * p.part_length; first < end; first += 4u * TURNS * p.segment_size) {
        var b: array<vec4<f32>, TURNS>;
        #filter unroll("turn", TURNS)
            let steps = first + vector_indices(turn, member, p.segment_size, PACKED);
            b[turn] = b_load(b_at, confine(steps, end, PACKED));
        #endfilter
        #filter unroll("turn", TURNS)
            let steps = first + vector_indices(turn, member, p.segment_size, PACKED);
            let live = before(steps, end, PACKED);
            #filter unroll("row", ROWS)
                let a = a_load(a_at + min(row, p.m - 1u) * p.a_row, confine(steps, end, PACKED));
                sums[row] = select(sums[row], fma(a, b[turn], sums[row]), live);
            #endfilter
        #endfilter
    }

    // A vector of the results is four rows.
    var totals: array<vec4<f32>, (ROWS + 3u) / 4u>;
    #filter unroll("row", ROWS)
        totals[row / 4u][row % 4u] = segment_sum(horizontal_sum(sums[row]), thread, 1u, p.segment_size);
    #endfilter
    if member == 0u && item < p.columns {
        let place = result_place(batch, part * p.out_part);
        #filter unroll("i", (ROWS + 3) // 4)
            let rows = select(vec4(0xffffffffu), 4u * i + LANES, 4u * i + LANES < vec4(ROWS));
            result_store(place, column, rows, totals[i]);
        #endfilter
    }
}
