// A segment makes one vector of the output, from each part's mean, greatest score and weight.

fn run(group: u32, thread: u32) {
    let sharers = 1u << p.sharer_bits;
    let member = thread & (sharers - 1u);
    let cell = group * (THREADS >> p.sharer_bits) + (thread >> p.sharer_bits);
    let vectors = (p.e + 3u) / 4u;
    let query = min(cell / vectors, p.queries - 1u);
    let columns = vector_indices(0u, cell % vectors, vectors, PACKED);
    let start = means_start(query);

    var top = LOWEST;
    for (var part = member; part < p.parts; part += sharers) {
        top = max(top, part_weights[query * p.parts + part].x);
    }
    top = segment_max(top, thread, 1u, sharers);
    var weight = Sum();
    var sum = Sum();
    for (var part = member; part < p.parts; part += sharers) {
        let own = part_weights[query * p.parts + part];
        let share = own.y * decay(own.x, top);
        let mean = means_load(start + part * p.e, confine(columns, p.e, PACKED));
        weight = carry(weight.total, weight.rest + share);
        sum = carry(sum.total, fma(mean, vec4(share), sum.rest));
    }
    let all_weights = segment_sum(weight.total, thread, 1u, sharers).x;
    let all_values = segment_sum(sum.total, thread, 1u, sharers);
    if member == 0u && cell / vectors < p.queries {
        out_put(out_start(query), columns, weighted_mean(all_values, all_weights), p.e);
    }
}
