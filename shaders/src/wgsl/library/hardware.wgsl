// Functions that are one instruction on CUDA.

// `exp2`, where a subnormal result may as well be zero.
fn hardware_exp2(x: f32) -> f32 {
    //> ex2.approx.ftz.f32 $result, $x;
    return exp2(x);
}

// `1 / x` for an `x` of moderate size, to an ulp or two and without the branch of an IEEE division.
fn hardware_reciprocal(x: f32) -> f32 {
    //> rcp.approx.ftz.f32 $result, $x;
    return 1.0 / x;
}

// Waits until the launch before this one has finished, and lets the next one start up to this point.
// Only for a target that chains its launches.
fn await_inputs() {
    //> griddepcontrol.wait;
    //> griddepcontrol.launch_dependents;
}
