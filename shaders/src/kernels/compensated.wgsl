// Kahan's compensated summation, for sums that are too long to keep their accuracy otherwise.

struct Sum {
    total: vec4<f32>,
    // What rounding has left out of the total.
    rest: vec4<f32>,
}

// Adds `pending` to `total`. The caller starts its next pending sum from the rest.
fn carry(total: vec4<f32>, pending: vec4<f32>) -> Sum {
    let sum = opaque_vector(total + pending);
    return Sum(sum, or_zero(pending - opaque_vector(sum - total), is_finite(sum)));
}

// `sum * scale + term`.
fn scale_and_add(sum: Sum, scale: vec4<f32>, term: vec4<f32>) -> Sum {
    return carry(sum.total * scale, fma(sum.rest, scale, term));
}
