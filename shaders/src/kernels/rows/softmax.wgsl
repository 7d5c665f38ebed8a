// Online softmax. A summary is the greatest element, and the sum of `e^(x - greatest)`.
alias Summary = vec2<f32>;
alias Factors = vec2<f32>;

fn no_summary() -> Summary {
    return Summary(LOWEST, 0.0);
}

fn summarize(chunk: Chunk) -> Summary {
    var tops = vec4(LOWEST);
    #filter unroll("turn", VECTORS)
        tops = max(tops, values[turn]);
    #endfilter
    let top = horizontal_max(tops);
    var sums = vec4(0.0);
    #filter unroll("turn", VECTORS)
        // One term is 1, so a subnormal one counts for nothing.
        let powers = opaque_vector(values[turn] - top) * 1.442695;
        var terms: vec4<f32>;
        #filter unroll("lane", 4)
            terms[lane] = hardware_exp2(powers[lane]);
        #endfilter
        sums += or_zero(terms, live_in(chunk, turn));
    #endfilter
    return Summary(top, horizontal_sum(sums));
}

fn merge(a: Summary, b: Summary) -> Summary {
    let top = max(a.x, b.x);
    return Summary(top, a.y * decay(a.x, top) + b.y * decay(b.x, top));
}

// NaN or infinity in a row makes its sum NaN, and only a row of minus infinity sums to zero.
fn conclude(total: Summary) -> Factors {
    var factor = 1.0 / total.y;
    if LOGARITHM {
        factor = log_f32(total.y);
    }
    let undefined = is_nan_f32(total.y) | (magnitude_bits(total.y) == 0u);
    return vec2(total.x, select(factor, nan_f32(), undefined));
}

fn apply(vector: vec4<f32>, columns: vec4<u32>, factors: Factors) -> vec4<f32> {
    if LOGARITHM {
        return opaque_vector(vector - factors.x) - factors.y;
    }
    return decay_vector(vector, vec4(factors.x)) * factors.y;
}
