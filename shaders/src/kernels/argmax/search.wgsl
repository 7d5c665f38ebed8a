// A segment of `p.segment_size` neighbours finds the best element in one part of a row.

fn run(group: u32, thread: u32) {
    let member = thread & (p.segment_size - 1u);
    let part = group % p.parts;
    let row = group / p.parts * (THREADS / p.segment_size) + thread / p.segment_size;
    let start = x_start(min(row, p.rows - 1u));
    let end = min((part + 1u) * p.part_length, p.length);

    // The loop only notes which vector is best, which keeps it as fast as memory.
    var best_rank = NO_CANDIDATE.x;
    var best_offset = 0u;
    let own = vector_indices(0u, member, p.segment_size, PACKED);
    for (var first = part * p.part_length; first < end; first += 4u * TURNS * p.segment_size) {
        #filter unroll("turn", TURNS)
            let offset = first + turn * 4u * p.segment_size;
            let ranks = ranks_of(x_load(start, confine(offset + own, end, PACKED)));
            let rank = max(max(ranks.x, ranks.y), max(ranks.z, ranks.w));
            best_offset = select(best_offset, offset, rank > best_rank);
            best_rank = max(best_rank, rank);
        #endfilter
    }

    let columns = confine(best_offset + own, end, PACKED);
    let ranks = ranks_of(x_load(start, columns));
    var best = NO_CANDIDATE;
    #filter unroll("lane", 4)
        best = better(best, Candidate(ranks[lane], i32(columns[lane])));
    #endfilter
    best = segment_best(best, thread, 1u, p.segment_size);
    if member == 0u && row < p.rows {
        report(row, part, best);
    }
}
