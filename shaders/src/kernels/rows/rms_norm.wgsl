// The sum of squares, and the scale of its elements.
alias Summary = vec2<f32>;

fn no_summary() -> Summary {
    return Summary(0.0, SCALE_UP);
}

fn summarize(chunk: Chunk) -> Summary {
    var sums = vec4(0.0);
    #filter unroll("turn", VECTORS)
        let vector = or_zero(values[turn], live_in(chunk, turn));
        sums = fma(vector, vector, sums);
    #endfilter
    var squares = horizontal_sum(sums);
    let scale = scale_for(squares);
    if scale != 1.0 {
        squares = 0.0;
        for (var turn = 0u; turn < turns(); turn++) {
            let scaled = opaque_vector(read_vector(chunk, turn, vec2(0.0)) * scale);
            squares += horizontal_sum(or_zero(scaled * scaled, live_in(chunk, turn)));
        }
    }
    return Summary(squares, scale);
}

fn merge(a: Summary, b: Summary) -> Summary {
    let scale = min(a.y, b.y);
    return Summary(scale_twice(a.x, ratio(scale, a.y)) + scale_twice(b.x, ratio(scale, b.y)), scale);
}

fn conclude(total: Summary) -> Factors {
    return factors_of(0.0, total.x, total.y);
}

fn apply(vector: vec4<f32>, columns: vec4<u32>, factors: Factors) -> vec4<f32> {
    let normal = opaque_vector(vector * factors.x) * factors.z;
    return normal * weight_load(weight_start(0u), columns);
}
