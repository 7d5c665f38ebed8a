// Rows of many chunks, in `p.parts` parts of one workgroup each. With one part, a launch runs both
// phases. With more, the first launch leaves a summary of each for the second.

const CHUNK_LENGTH = 4u * QUADS * THREADS;

fn run(group: u32, thread: u32) {
    let row = group / p.parts;
    let start = x_start(row);
    let first = group % p.parts * p.part_chunks;
    let end = min(first + p.part_chunks, p.chunks);

    var total = no_summary();
    if (p.phases & SUMMARIZE) != 0u {
        for (var index = first; index < end; index++) {
            let chunk = Chunk(start, index * CHUNK_LENGTH, thread, THREADS);
            read_chunk(chunk);
            total = merge(total, summarize(chunk));
        }
    } else {
        for (var part = thread; part < p.parts; part += THREADS) {
            total = merge(total, summaries[row * p.parts + part]);
        }
    }
    total = team_merge(total, thread, 1u, THREADS);

    if (p.phases & APPLY) != 0u {
        let factors = conclude(total);
        // Backwards, since what was read last is likeliest to be in the cache.
        for (var index = end; index > first; index--) {
            let chunk = Chunk(start, (index - 1u) * CHUNK_LENGTH, thread, THREADS);
            read_chunk(chunk);
            write_chunk(chunk, out_start(row), factors);
        }
    } else if thread == 0u {
        summaries[group] = total;
    }
}
