// The activations of an epilogue, by the same steps as the ops of these names.

fn sigmoid_f32(x: f32) -> f32 {
    return div_f32(1.0, opaque(1.0 + exp_f32(-x)));
}

fn silu_f32(x: f32) -> f32 {
    return div_f32(x, opaque(1.0 + exp_f32(-x)));
}

fn gelu_f32(x: f32) -> f32 {
    return opaque(0.5 * x) * opaque(erfc_f32(opaque(x * -0.70710678)));
}

fn gelu_tanh_f32(x: f32) -> f32 {
    return div_f32(x, opaque(1.0 + exp_f32(-twice_gelu_angle(x))));
}

fn twice_gelu_angle(x: f32) -> f32 {
    return opaque(opaque(x * opaque(1.0 + opaque(0.044715 * opaque(x * x)))) * 1.59576912);
}

// The same for a result that is rounded to a half type, in a third of the instructions. Matrix units
// make sums so quickly that the forms above would take as long as the product.

fn sigmoid_half(x: f32) -> f32 {
    return hardware_reciprocal(1.0 + hardware_exp2(x * -1.442695));
}

fn silu_half(x: f32) -> f32 {
    return x * sigmoid_half(x);
}

fn gelu_tanh_half(x: f32) -> f32 {
    return x * hardware_reciprocal(1.0 + hardware_exp2(x * fma(x * x, -0.10294324, -2.3022082)));
}

fn gelu_half(x: f32) -> f32 {
    // `log2` of the normal distribution's tail past `a`, to 1e-5 up to 6. It goes on falling after that.
    let a = abs(x);
    var q = fma(-1.78746723e-6, a, 6.07523616e-5);
    q = fma(q, a, -0.000924751046);
    q = fma(q, a, 0.00848897267);
    q = fma(q, a, -0.0539293736);
    q = fma(q, a, -0.458487183);
    q = fma(q, a, -1.151245);
    q = fma(q, a, -0.99999553);
    let tail = hardware_exp2(q);
    return x * select(tail, 1.0 - tail, x > 0.0);
}

fn tanh_half(x: f32) -> f32 {
    return tanh_f32(x);
}
