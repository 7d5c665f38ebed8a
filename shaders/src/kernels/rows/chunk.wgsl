// A chunk is as much of a row as a segment holds in registers. The op's template defines:
//
//   Summary                        what it needs to know of some elements
//   adjust(vector, first)            a vector as it is held, given the row's first element
//   no_summary()                   that of none
//   summarize(chunk)               that of this invocation's `values`
//   merge(a, b)                    that of two sets together
//   conclude(total)                two factors, from the summary of the row
//   apply(vector, columns, factors)  the output

struct Chunk {
    // The position of the row in `x`.
    start: u32,
    // The chunk's first column.
    first: u32,
    member: u32,
    segment_size: u32,
}

// Those past the row's end repeat earlier elements.
var<private> values: array<vec4<f32>, VECTORS>;

fn columns_of(chunk: Chunk, turn: u32) -> vec4<u32> {
    return chunk.first + vector_indices(turn, chunk.member, chunk.segment_size, PACKED);
}

fn live_in(chunk: Chunk, turn: u32) -> vec4<bool> {
    return before(columns_of(chunk, turn), p.length, PACKED);
}

fn read_chunk(chunk: Chunk) {
    let first = x_load(chunk.start, vec4(0u)).x;
    #filter unroll("turn", VECTORS)
        let columns = confine(columns_of(chunk, turn), p.length, PACKED);
        values[turn] = adjust(x_load(chunk.start, columns), first);
    #endfilter
}

fn write_chunk(chunk: Chunk, start: u32, factors: vec2<f32>) {
    #filter unroll("turn", VECTORS)
        let columns = columns_of(chunk, turn);
        let vector = apply(values[turn], confine(columns, p.length, PACKED), factors);
        out_put(start, columns, vector, p.length);
    #endfilter
}
