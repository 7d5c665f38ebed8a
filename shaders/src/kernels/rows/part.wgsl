// A part is the chunks of a long row that one workgroup takes: `p.part_chunks`, and at least one.

const CHUNK_LENGTH = 4u * VECTORS * THREADS;

struct Part {
    row: u32,
    // The position of the row in `x`.
    start: u32,
    first: u32,
    end: u32,
}

fn part_of(row: u32, index: u32) -> Part {
    let first = index * p.part_chunks;
    return Part(row, x_start(row), first, min(first + p.part_chunks, p.chunks));
}

fn chunk_of(part: Part, index: u32, thread: u32) -> Chunk {
    return Chunk(part.start, index * CHUNK_LENGTH, thread, THREADS);
}

// Leaves the last chunk in `values`.
fn summarize_part(part: Part, thread: u32) -> Summary {
    var total = no_summary();
    var index = part.first;
    loop {
        read_chunk(chunk_of(part, index, thread));
        total = merge(total, summarize(chunk_of(part, index, thread)));
        index++;
        if index >= part.end {
            break;
        }
    }
    return segment_merge(total, thread, 1u, THREADS);
}

// Starts from the last chunk, which is in `values`, and goes backwards, since what was read last is
// likeliest to be in the cache.
fn write_part(part: Part, thread: u32, factors: Factors) {
    var index = part.end - 1u;
    loop {
        write_chunk(chunk_of(part, index, thread), out_start(part.row), factors);
        if index == part.first {
            break;
        }
        index--;
        read_chunk(chunk_of(part, index, thread));
    }
}
