// Functions that the translator to PTX knows by name, and replaces with one instruction.

// `exp2`, where a subnormal result may as well be zero.
fn hardware_exp2(x: f32) -> f32 {
    return exp2(x);
}

// `1 / x` for an `x` of moderate size, to an ulp or two and without the branch of an IEEE division.
fn hardware_reciprocal(x: f32) -> f32 {
    return 1.0 / x;
}

// Waits for the workgroups of a cluster that haven't returned, and makes their writes visible. Only
// for a target that has clusters.
fn cluster_barrier() {
    storageBarrier();
}
