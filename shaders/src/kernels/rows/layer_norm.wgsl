// The count, the mean, the sum of squared distances from the mean, and the scale of the elements.
// Summaries merge by Chan's parallel form of Welford's algorithm, in which nothing cancels.
alias Summary = vec4<f32>;

// Elements are measured from a pivot, so that a large common offset costs the mean no digits and a
// constant row is exactly zero. The pivot is the number nearest to zero within the range of a few
// samples, so that an outlier is not taken for the offset.
fn pivot_of(start: u32) -> vec2<f32> {
    let head = x_load(start, confine(LANES, p.length, PACKED));
    let tail = x_load(start, confine(vec4(p.length), p.length, PACKED));
    let pivot = max(-horizontal_max(-min(head, tail)), min(horizontal_max(max(head, tail)), 0.0));
    // From 2^100 on, the distance to an element of the other sign could overflow.
    let scale = select(1.0, 0.125, magnitude_bits(pivot) >= 0x71800000u);
    return vec2(scale, opaque(-pivot * scale));
}

fn no_summary() -> Summary {
    return Summary(0.0, 0.0, 0.0, SCALE_UP);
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

    var summary = Summary(count, mean, horizontal_sum(squares), 1.0);
    let scale = scale_for(fma(mean, mean, summary.z));
    if scale != 1.0 {
        summary = summarize_scaled(chunk, count, scale);
    }
    return summary;
}

fn summarize_scaled(chunk: Chunk, count: f32, scale: f32) -> Summary {
    let pivot = pivot_of(chunk.start);
    var sum = 0.0;
    for (var turn = 0u; turn < turns(); turn++) {
        let scaled = opaque_vector(read_vector(chunk, turn, pivot) * scale);
        sum += horizontal_sum(or_zero(scaled, live_in(chunk, turn)));
    }
    let mean = sum * reciprocal(max(count, 1.0));
    var squares = 0.0;
    for (var turn = 0u; turn < turns(); turn++) {
        let gap = opaque_vector(read_vector(chunk, turn, pivot) * scale) - mean;
        squares += horizontal_sum(or_zero(gap * gap, live_in(chunk, turn)));
    }
    return Summary(count, mean, squares, scale);
}

fn rescaled(summary: Summary, scale: f32) -> Summary {
    let by = ratio(scale, summary.w);
    return Summary(summary.x, summary.y * by, scale_twice(summary.z, by), scale);
}

fn merge(one: Summary, other: Summary) -> Summary {
    let scale = min(one.w, other.w);
    let a = rescaled(one, scale);
    let b = rescaled(other, scale);
    let count = a.x + b.x;
    let share = b.x * reciprocal(max(count, 1.0));
    let gap = b.y - a.y;
    return Summary(count, fma(gap, share, a.y), fma(gap * share, gap * a.x, a.z + b.z), scale);
}

fn conclude(total: Summary) -> Factors {
    return factors_of(total.y, total.z, total.w);
}

fn apply(vector: vec4<f32>, columns: vec4<u32>, factors: Factors) -> vec4<f32> {
    let normal = fma(vector, vec4(factors.x), vec4(factors.y)) * factors.z;
    return fma(normal, weight_load(weight_start(0u), columns), bias_load(bias_start(0u), columns));
}
