// A segment of `p.segment_size` neighbours picks the best of a row's parts.

fn run(group: u32, thread: u32) {
    let member = thread & (p.segment_size - 1u);
    let row = group * (THREADS / p.segment_size) + thread / p.segment_size;
    var best = NO_CANDIDATE;
    for (var part = member; part < p.parts; part += p.segment_size) {
        best = better(best, candidates[min(row, p.rows - 1u) * p.parts + part]);
    }
    best = segment_best(best, thread, 1u, p.segment_size);
    if member == 0u && row < p.rows {
        report(row, 0u, best);
    }
}
