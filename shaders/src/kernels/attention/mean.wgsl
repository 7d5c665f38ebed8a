// The output, from the sums of the weighted values and of the weights. A query that saw no key has
// no weight, and gives zeros.
fn weighted_mean(values: vec4<f32>, weight: f32) -> vec4<f32> {
    return or_zero(values * (1.0 / weight), vec4(magnitude_bits(weight) != 0u));
}
