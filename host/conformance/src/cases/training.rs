//! Gradients, the loss, the optimiser and dequantisation.

use registry_core::DType::{self, F32, I32, I64, U8, U32};
use registry_core::Faults;

use super::{FLOATS, INFINITY, Set};
use crate::call::{Call, call};
use crate::input::{Input, input, scalar};
use crate::layout::Layout;

pub fn add(set: &mut Set) {
    gradients(set);
    loss(set);
    for &dtype in FLOATS {
        set.add(adamw(dtype).case("values"));
        let blocks = [input(U8, &[96]), input(dtype, &[3]).between(0.0, 9.0)];
        set.add(call("nf4_dequant", blocks).case("values"));
    }
    let tuned = adamw(F32).float("beta1", 0.75).float("beta2", 0.5).float("eps", 0.125);
    set.add(tuned.float("weight_decay", 0.5).float("lr", 0.25).int("step", 7).case("attributes"));
    set.add(adamw(F32).tensor("lr", F32, 0.5).tensor("step", I32, 3.0).case("tensor-schedule"));
    let short = call("nf4_dequant", [input(U8, &[21]).laid(Layout::Unaligned), input(F32, &[3])]);
    set.add(short.int("block_size", 16).ints("shape", &[6, 7]).case("partial-block"));
}

fn adamw(dtype: DType) -> Call {
    let x = || input(dtype, &[5, 13]);
    let (m, v) = (x().plant([0], 0.0), x().between(0.0, 1.0).plant([0], 0.0));
    call("adamw_step", [x(), m, v, x().plant([0], 0.0)])
}

fn gradients(set: &mut Set) {
    let of =
        |op, dtype, shapes: &[&[usize]]| call(op, shapes.iter().map(|shape| input(dtype, shape)));
    for &dtype in FLOATS {
        let x = || input(dtype, &[7, 45]);
        let wide = x()
            .between(-12.0, 12.0)
            .plant([0], 1e4)
            .plant([1], -1e4)
            .plant([2], 95.0)
            .plant([3], -95.0);
        set.add(call("silu_backward", [x(), wide]).case("values"));
        set.add(call("softmax_backward", [x(), x().between(0.0, 0.05)]).case("values"));
        set.add(call("rms_norm_backward", [x(), x(), input(dtype, &[45])]).case("values"));
        set.add(of("rope_backward", dtype, &[&[2, 3, 9, 16]]).case("values"));
        set.add(of("matmul_backward", dtype, &[&[9, 7], &[9, 5], &[5, 7]]).case("values"));
    }
    set.add(of("softmax_backward", F32, &[&[9, 4], &[9, 4]]).int("axis", 0).case("first-axis"));
    let norm = of("rms_norm_backward", F32, &[&[2, 3, 4, 5], &[2, 3, 4, 5], &[4, 5]]);
    set.add(norm.float("eps", 0.25).case("two-axes"));
    let rope = of("rope_backward", F32, &[&[5, 6]]).text("layout", "interleaved");
    set.add(rope.tensor("offset", I32, 3.0).case("interleaved"));
    let flipped = of("matmul_backward", F32, &[&[9, 7], &[5, 9], &[7, 5]]);
    set.add(flipped.flag("transpose_a", true).flag("transpose_b", true).case("transpose-both"));
    set.add(
        of("matmul_backward", F32, &[&[2, 3, 4, 6], &[2, 1, 4, 5], &[3, 5, 6]]).case("broadcast"),
    );
}

fn loss(set: &mut Set) {
    let logits = |dtype| input(dtype, &[2, 5, 37]).between(-8.0, 8.0);
    let targets = |dtype| input(dtype, &[2, 5]).between(0.0, 37.0);
    let ignoring = |dtype| -> Input { targets(dtype).plant([1, 7], -100.0) };
    for op in ["cross_entropy", "cross_entropy_backward"] {
        for &dtype in FLOATS {
            set.add(call(op, [logits(dtype), ignoring(I32)]).case("values"));
        }
        set.add(call(op, [logits(F32), ignoring(I64)]).text("reduction", "sum").case("sum"));
        let other = call(op, [logits(F32), targets(U32).plant([2], 3.0)]);
        set.add(other.int("ignore_index", 3).case("ignore-index"));
        let huge = logits(F32).between(-1000.0, 1000.0).plant(0..30, -INFINITY);
        set.add(call(op, [huge, targets(I32).plant([0], 33.0)]).case("extremes"));
        let outside = call(op, [logits(F32), targets(I32).plant([4], 37.0)]);
        set.add(outside.faults("target", Faults::INDEX_OUT_OF_RANGE));
    }
    let each = call("cross_entropy", [logits(F32), ignoring(I32)]);
    set.add(each.text("reduction", "none").case("per-row"));
    let backward = |grad| call("cross_entropy_backward", [logits(F32), ignoring(I32), grad]);
    set.add(backward(input(F32, &[2, 5])).text("reduction", "none").case("per-row"));
    set.add(backward(scalar(F32, -2.5)).case("scaled"));
}
