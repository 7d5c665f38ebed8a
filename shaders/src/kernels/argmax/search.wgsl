// A team of `p.team` neighbours finds the best element in one part of a row.

fn run(group: u32, thread: u32) {
    let member = thread & (p.team - 1u);
    let part = group % p.parts;
    let row = group / p.parts * (THREADS / p.team) + thread / p.team;
    let start = x_start(min(row, p.rows - 1u));
    let end = min((part + 1u) * p.part_length, p.length);

    // The loop only notes which quad is best, which keeps it as fast as memory.
    var best_rank = NO_CANDIDATE.x;
    var best_offset = 0u;
    let own = quad_indices(0u, member, p.team, PACKED);
    for (var first = part * p.part_length; first < end; first += 4u * TURNS * p.team) {
        for (var turn = 0u; turn < TURNS; turn++) {
            let offset = first + turn * 4u * p.team;
            let ranks = ranks_of(x_quad(start, confine(offset + own, end, PACKED)));
            let rank = max(max(ranks.x, ranks.y), max(ranks.z, ranks.w));
            best_offset = select(best_offset, offset, rank > best_rank);
            best_rank = max(best_rank, rank);
        }
    }

    let columns = confine(best_offset + own, end, PACKED);
    let ranks = ranks_of(x_quad(start, columns));
    var best = NO_CANDIDATE;
    for (var lane = 0u; lane < 4u; lane++) {
        best = better(best, Candidate(ranks[lane], i32(columns[lane])));
    }
    best = team_best(best, thread, 1u, p.team);
    if member == 0u && row < p.rows {
        report(row, part, best);
    }
}
