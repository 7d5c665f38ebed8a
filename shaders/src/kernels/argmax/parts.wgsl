// A team of `p.team` neighbours picks the best of a row's parts.

fn run(group: u32, thread: u32) {
    let member = thread & (p.team - 1u);
    let row = group * (THREADS / p.team) + thread / p.team;
    var best = NO_CANDIDATE;
    for (var part = member; part < p.parts; part += p.team) {
        best = better(best, candidates[min(row, p.rows - 1u) * p.parts + part]);
    }
    best = team_best(best, thread, 1u, p.team);
    if member == 0u && row < p.rows {
        report(row, 0u, best);
    }
}
