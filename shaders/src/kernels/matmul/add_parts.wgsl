// Adds the parts of a split product. `p.across` invocations lie along the output, and the rest of
// the workgroup shares out the parts.

fn run(group: u32, thread: u32) {
    let cell = group * p.across + (thread & (p.across - 1u));
    let vectors = (p.out_columns + 3u) / 4u;
    let line = min(cell, p.cells - 1u) / vectors;
    let columns = vector_indices(0u, cell % vectors, vectors, PACKED);
    let safe_columns = confine(columns, p.out_columns, PACKED);
    let start = partial_start(line);
    let place = result_place(line, 0u);
    let added = result_terms(place, 0u, columns);
    let down = THREADS / p.across;

    var sum = vec4(0.0);
    for (var first = thread / p.across; first < p.parts; first += TURNS * down) {
        var terms = vec4(0.0);
        #filter unroll("turn", TURNS)
            let part = first + turn * down;
            let vector = partial_load(start + min(part, p.parts - 1u) * p.partial_part, safe_columns);
            terms += or_zero(vector, vec4(part < p.parts));
        #endfilter
        sum += opaque_vector(terms);
    }
    sum = segment_sum(sum, thread, p.across, THREADS);
    if thread < p.across && cell < p.cells {
        result_put(place, 0u, columns, sum, added);
    }
}
