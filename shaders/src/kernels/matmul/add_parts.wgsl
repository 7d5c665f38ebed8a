// Adds the parts of a split product. `p.across` invocations lie along the output, and the rest of
// the workgroup shares out the parts.

fn run(group: u32, thread: u32) {
    let row = group / p.strips;
    let columns = vector_indices(group % p.strips, thread % p.across, p.across, PACKED);
    let safe_columns = confine(columns, p.length, PACKED);
    let start = partial_start(row);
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
    if thread < p.across {
        out_put(out_start(row), columns, sum, p.length);
    }
}
