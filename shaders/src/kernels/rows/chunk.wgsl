// A chunk is as much of a row as a segment holds in registers. The op's template defines:
//
//   Summary                          what it needs to know of some elements
//   no_summary()                     that of none
//   summarize(chunk)                 that of this invocation's `values`
//   merge(a, b)                      that of two sets together
//   conclude(total)                  the `Factors`, from the summary of the row
//   apply(vector, columns, factors)  the output
//   pivot_of(start)                  if `centered`, a scale and an offset for the row's elements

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

// Loads one of the chunk's vectors, in the form in which `values` holds it.
fn read_vector(chunk: Chunk, turn: u32, pivot: vec2<f32>) -> vec4<f32> {
    let vector = x_load(chunk.start, confine(columns_of(chunk, turn), p.length, PACKED));
    #if centered
        return opaque_vector(fma(vector, vec4(pivot.x), vec4(pivot.y)));
    #else
        return vector;
    #endif
}

fn read_chunk(chunk: Chunk) {
    let pivot = {{"pivot_of(chunk.start)" if centered else "vec2(0.0)"}};
    #filter unroll("turn", VECTORS)
        values[turn] = read_vector(chunk, turn, pivot);
    #endfilter
}

fn write_chunk(chunk: Chunk, start: u32, factors: Factors) {
    #filter unroll("turn", VECTORS)
        let columns = columns_of(chunk, turn);
        let vector = apply(values[turn], confine(columns, p.length, PACKED), factors);
        out_put(start, columns, vector, p.length);
    #endfilter
}
