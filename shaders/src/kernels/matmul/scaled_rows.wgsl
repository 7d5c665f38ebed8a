// A workgroup takes a strip of `b`, `p.across` vectors wide, and sums its rows, each scaled by an
// element of `a`. The invocations that share a vector of columns share out the rows.

var<private> scales: array<array<f32, ROWS>, TURNS>;
var<private> vectors: array<vec4<f32>, TURNS>;

fn fetch(a_at: u32, b_at: u32, columns: vec4<u32>, first: u32, down: u32, end: u32) {
    #filter unroll("turn", TURNS)
        let step = min(first + turn * down, end - 1u);
        vectors[turn] = b_load(b_at + step * p.b_k, columns);
        #filter unroll("row", ROWS)
            scales[turn][row] = a_get(a_at + min(row, p.m - 1u) * p.a_row + step * p.a_step);
        #endfilter
    #endfilter
}

fn run(group: u32, thread: u32) {
    let part = group / p.strips % p.parts;
    let batch = group / p.strips / p.parts;
    let columns = vector_indices(group % p.strips, thread & (p.across - 1u), p.across, PACKED);
    let safe_columns = confine(columns, p.n, PACKED);
    let a_at = a_start(batch);
    let b_at = b_start(batch);
    let down = THREADS / p.across;
    let end = min((part + 1u) * p.part_length, p.k);

    var sums: array<vec4<f32>, ROWS>;
    #if compensated
        var totals: array<vec4<f32>, ROWS>;
        var trips = 0u;
    #endif
    var first = part * p.part_length + thread / p.across;
    // Each trip loads for the next. Were it to load for itself, a compiler could save registers by
    // waiting for one load before it began another.
    fetch(a_at, b_at, safe_columns, first, down, end);
    while first < end {
        #filter unroll("turn", TURNS)
            #filter unroll("row", ROWS)
                let sum = fma(vec4(scales[turn][row]), vectors[turn], sums[row]);
                sums[row] = select(sums[row], sum, first + turn * down < end);
            #endfilter
        #endfilter
        first += TURNS * down;
        if first < end {
            fetch(a_at, b_at, safe_columns, first, down, end);
        }
        #if compensated
            trips++;
            if trips % PLAIN_TRIPS == 0u {
                #filter unroll("row", ROWS)
                    let sum = carry(totals[row], sums[row]);
                    totals[row] = sum.total;
                    sums[row] = sum.rest;
                #endfilter
            }
        #endif
    }

    let place = result_place(batch, part * p.out_part);
    #filter unroll("row", ROWS)
        #if compensated
            sums[row] += totals[row];
        #endif
        let sum = segment_sum(sums[row], thread, p.across, THREADS);
        if thread < p.across && row < p.m {
            result_store(place, row, columns, sum);
        }
    #endfilter
}
