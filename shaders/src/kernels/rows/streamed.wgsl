// Rows in `p.parts` parts. With one part, a launch runs both phases. With more, the first launch
// leaves a summary of each for the second.

fn run(group: u32, thread: u32) {
    let part = part_of(group / p.parts, group % p.parts);
    var total = no_summary();
    if (p.phases & SUMMARIZE) != 0u {
        total = summarize_part(part, thread);
    } else {
        for (var other = thread; other < p.parts; other += THREADS) {
            total = merge(total, summaries[part.row * p.parts + other]);
        }
        total = segment_merge(total, thread, 1u, THREADS);
        read_chunk(chunk_of(part, part.end - 1u, thread));
    }

    if (p.phases & APPLY) != 0u {
        write_part(part, thread, conclude(total));
    } else if thread == 0u {
        summaries[group] = total;
    }
}
