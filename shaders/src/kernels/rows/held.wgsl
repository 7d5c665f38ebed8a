// Rows that are one chunk each. A workgroup takes as many as it has segments.

fn run(group: u32, thread: u32) {
    let segment_size = 1u << p.segment_bits;
    let row = group * (THREADS >> p.segment_bits) + (thread >> p.segment_bits);
    let chunk = Chunk(x_start(min(row, p.rows - 1u)), 0u, thread & (segment_size - 1u), segment_size);
    read_chunk(chunk);
    let total = segment_merge(summarize(chunk), thread, 1u, segment_size);
    if row < p.rows {
        write_chunk(chunk, out_start(row), conclude(total));
    }
}
