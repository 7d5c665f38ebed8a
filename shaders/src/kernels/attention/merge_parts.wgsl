// An invocation makes one vector of the output, from each part's mean, greatest score and weight.

fn run(group: u32, thread: u32) {
    let vectors = (p.e + 3u) / 4u;
    let query = (group * THREADS + thread) / vectors;
    if query >= p.queries {
        return;
    }
    let columns = vector_indices(0u, (group * THREADS + thread) % vectors, vectors, PACKED);

    var top = LOWEST;
    for (var part = 0u; part < p.parts; part++) {
        top = max(top, part_weights[query * p.parts + part].x);
    }
    var weight = Sum();
    var sum = Sum();
    for (var part = 0u; part < p.parts; part++) {
        let own = part_weights[query * p.parts + part];
        let share = own.y * decay(own.x, top);
        let mean = means_load(means_start(query) + part * p.e, confine(columns, p.e, PACKED));
        weight = carry(weight.total, weight.rest + share);
        sum = carry(sum.total, fma(mean, vec4(share), sum.rest));
    }
    out_put(out_start(query), columns, weighted_mean(sum.total, weight.total.x), p.e);
}
