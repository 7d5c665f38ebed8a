// The greatest element, and the sum of `e^(x - greatest)`.
alias Summary = vec2<f32>;

fn adjust(quad: vec4<f32>, first: f32) -> vec4<f32> {
    return quad;
}

fn no_summary() -> Summary {
    return Summary(LOWEST, 0.0);
}

fn summarize(chunk: Chunk) -> Summary {
    var tops = vec4(LOWEST);
    for (var turn = 0u; turn < QUADS; turn++) {
        tops = max(tops, values[turn]);
    }
    let top = quad_max(tops);
    var sums = vec4(0.0);
    for (var turn = 0u; turn < QUADS; turn++) {
        // One term is 1, so a subnormal one counts for nothing.
        let powers = opaque_quad(values[turn] - top) * 1.442695;
        var terms: vec4<f32>;
        for (var lane = 0u; lane < 4u; lane++) {
            terms[lane] = hardware_exp2(powers[lane]);
        }
        sums += or_zero(terms, live_in(chunk, turn));
    }
    return Summary(top, quad_sum(sums));
}

fn merge(a: Summary, b: Summary) -> Summary {
    let top = max(a.x, b.x);
    return Summary(top, a.y * decay(a.x, top) + b.y * decay(b.x, top));
}

// NaN or infinity in a row makes its sum NaN, and only a row of minus infinity sums to zero.
fn conclude(total: Summary) -> vec2<f32> {
    var factor = 1.0 / total.y;
    if LOGARITHM {
        factor = log_f32(total.y);
    }
    let undefined = is_nan_f32(total.y) | (magnitude_bits(total.y) == 0u);
    return vec2(total.x, select(factor, nan_f32(), undefined));
}

fn apply(quad: vec4<f32>, columns: vec4<u32>, factors: vec2<f32>) -> vec4<f32> {
    if LOGARITHM {
        return opaque_quad(quad - factors.x) - factors.y;
    }
    return decay_quad(quad, vec4(factors.x)) * factors.y;
}
