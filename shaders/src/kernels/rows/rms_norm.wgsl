// The sum of squares.
alias Summary = f32;

fn adjust(vector: vec4<f32>, first: f32) -> vec4<f32> {
    return vector;
}

fn no_summary() -> Summary {
    return 0.0;
}

fn summarize(chunk: Chunk) -> Summary {
    var sums = vec4(0.0);
    #filter unroll("turn", VECTORS)
        let vector = or_zero(values[turn], live_in(chunk, turn));
        sums = fma(vector, vector, sums);
    #endfilter
    return horizontal_sum(sums);
}

fn merge(a: Summary, b: Summary) -> Summary {
    return a + b;
}

fn conclude(total: Summary) -> vec2<f32> {
    return vec2(0.0, inverseSqrt(total / f32(p.length) + bitcast<f32>(p.eps)));
}

fn apply(vector: vec4<f32>, columns: vec4<u32>, factors: vec2<f32>) -> vec4<f32> {
    return vector * factors.y * weight_load(weight_start(0u), columns);
}
