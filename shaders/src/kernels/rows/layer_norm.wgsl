// The count, the mean, and the sum of squared distances from the mean, none of which cancels.
alias Summary = vec3<f32>;

// Elements are measured from the row's first, so that a large common offset costs the mean no digits.
fn adjust(vector: vec4<f32>, first: f32) -> vec4<f32> {
    return opaque_vector(vector - first);
}

fn no_summary() -> Summary {
    return Summary(0.0);
}

fn summarize(chunk: Chunk) -> Summary {
    var counts = vec4(0.0);
    var sums = vec4(0.0);
    #filter unroll("turn", VECTORS)
        counts += or_zero(vec4(1.0), live_in(chunk, turn));
        sums += or_zero(values[turn], live_in(chunk, turn));
    #endfilter
    let count = horizontal_sum(counts);
    let mean = horizontal_sum(sums) * reciprocal(max(count, 1.0));
    var squares = vec4(0.0);
    #filter unroll("turn", VECTORS)
        let gap = or_zero(values[turn] - mean, live_in(chunk, turn));
        squares = fma(gap, gap, squares);
    #endfilter
    return Summary(count, mean, horizontal_sum(squares));
}

fn merge(a: Summary, b: Summary) -> Summary {
    let count = a.x + b.x;
    let share = b.x * reciprocal(max(count, 1.0));
    let gap = b.y - a.y;
    return Summary(count, fma(gap, share, a.y), fma(gap * share, gap * a.x, a.z + b.z));
}

fn conclude(total: Summary) -> vec2<f32> {
    return vec2(total.y, inverseSqrt(total.z / f32(p.length) + bitcast<f32>(p.eps)));
}

fn apply(vector: vec4<f32>, columns: vec4<u32>, factors: vec2<f32>) -> vec4<f32> {
    let normal = (vector - factors.x) * factors.y;
    return fma(normal, weight_load(weight_start(0u), columns), bias_load(bias_start(0u), columns));
}
