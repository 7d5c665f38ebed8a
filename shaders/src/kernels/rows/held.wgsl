// Rows that are one chunk each. A workgroup takes as many as it has teams.

fn run(group: u32, thread: u32) {
    let team = 1u << p.team_bits;
    let row = group * (THREADS >> p.team_bits) + (thread >> p.team_bits);
    let chunk = Chunk(x_start(min(row, p.rows - 1u)), 0u, thread & (team - 1u), team);
    read_chunk(chunk);
    let total = team_merge(summarize(chunk), thread, 1u, team);
    if row < p.rows {
        write_chunk(chunk, out_start(row), conclude(total));
    }
}
