//! The kernel for sm_80 and later: every warp copies with `cp.async` and multiplies with `mma.sync`.
//!
//! While a step is multiplied, the next step's fragments are read from shared memory, and the stage
//! that was read last is filled again.

use super::code::{Code, emit, vector};
use super::{Element, STEPS_PER_STAGE, Variant, copies, fragments, schedule, store};

/// The steps that a stage's copies are spread over. The last step waits for the next stage.
const COPYING_STEPS: u32 = STEPS_PER_STAGE - 1;

pub fn body(code: &mut Code, variant: &Variant) {
    let tiling = &variant.tiling;
    let ([rows, columns], sums) = (tiling.warp, tiling.sums());
    let warps_across = tiling.tile[1] / columns;
    emit!(code, "mov.u32 %tile, %ctaid.x;");
    schedule::locate(code, tiling);
    emit!(
        code,
        ".reg .f32 %sum<{sums}>;
         // The warp's start in each operand's tile, and the offsets of two stages.
         .reg .u32 %a_warp, %b_warp, %reading, %writing;
         // What is left of k to copy, and to multiply.
         .reg .s32 %uncopied, %unsummed;
         div.u32 %a_warp, %warp, {warps_across};
         mul.lo.u32 %a_warp, %a_warp, {rows};
         rem.u32 %b_warp, %warp, {warps_across};
         mul.lo.u32 %b_warp, %b_warp, {columns};
         mov.u32 %reading, 0;
         mov.u32 %writing, 0;
         mov.u32 %uncopied, %k;
         mov.u32 %unsummed, %k;"
    );
    for side in variant.sides() {
        copies::declare(code, variant, side);
        fragments::declare(code, variant, side);
    }
    for _ in 1..tiling.stages {
        (0..COPYING_STEPS).for_each(|part| copy(code, variant, part));
    }
    for sum in 0..sums {
        emit!(code, "mov.f32 %sum{sum}, 0f00000000;");
    }
    await_stage(code, variant);
    read(code, variant, 0);

    emit!(code, "next_stage:");
    for step in 0..STEPS_PER_STAGE {
        if step < COPYING_STEPS {
            read(code, variant, step + 1);
            copy(code, variant, step);
        } else {
            await_stage(code, variant);
            advance(code, variant, "%reading");
            read(code, variant, 0);
        }
        multiply(code, variant, step);
    }
    emit!(
        code,
        "sub.s32 %unsummed, %unsummed, {};
         setp.gt.s32 %p, %unsummed, 0;
         @%p bra.uni next_stage;
         cp.async.wait_all;
         add.u32 %top, %top, %a_warp;
         add.u32 %left, %left, %b_warp;",
        variant.element.per_line()
    );
    store::sums(code, variant);
}

/// Starts one part of a stage's copies. Stages past the end of `k` are filled with zeros.
fn copy(code: &mut Code, variant: &Variant, part: u32) {
    for side in variant.sides() {
        let passes = copies::passes(variant, side);
        for pass in passes * part / COPYING_STEPS..passes * (part + 1) / COPYING_STEPS {
            copies::start(code, variant, side, pass);
        }
    }
    if part + 1 == COPYING_STEPS {
        let depth = variant.element.per_line();
        emit!(code, "cp.async.commit_group;\nsub.s32 %uncopied, %uncopied, {depth};");
        advance(code, variant, "%writing");
        for side in variant.sides() {
            copies::advance(code, variant, side);
        }
    }
}

/// Waits for the oldest stage. The barrier also frees the stage that was read before it.
fn await_stage(code: &mut Code, variant: &Variant) {
    emit!(code, "cp.async.wait_group {};\nbar.sync 0;", variant.tiling.stages - 2);
}

fn advance(code: &mut Code, variant: &Variant, offset: &str) {
    let bytes = variant.tiling.stage_bytes();
    let end = variant.tiling.stages * bytes;
    emit!(
        code,
        "add.u32 {offset}, {offset}, {bytes};
         setp.eq.u32 %p, {offset}, {end};
         @%p mov.u32 {offset}, 0;"
    );
}

fn read(code: &mut Code, variant: &Variant, step: u32) {
    for side in variant.sides() {
        fragments::read(code, variant, side, step);
    }
}

fn multiply(code: &mut Code, variant: &Variant, step: u32) {
    let [rows, columns] = variant.tiling.warp;
    let (element, depth) = (variant.element.name(), variant.element.per_line() / STEPS_PER_STAGE);
    let [a, b] = variant.sides().map(|side| fragments::registers(side, step));
    if variant.element == Element::Tf32 {
        // The instruction would cut the low bits off, which biases every product towards zero.
        for (name, extent) in [(&a, rows), (&b, columns)] {
            for at in 0..extent / 4 {
                emit!(code, "cvt.rna.tf32.f32 %{name}{at}, %{name}{at};");
            }
        }
    }
    for down in 0..rows / 16 {
        for across in 0..columns / 8 {
            let first = 4 * (down * columns / 8 + across);
            let sums = vector("sum", first..first + 4);
            let a = vector(&a, 4 * down..4 * down + 4);
            let b = vector(&b, 2 * across..2 * across + 2);
            emit!(
                code,
                "mma.sync.aligned.m16n8k{depth}.row.col.f32.{element}.{element}.f32 \
                 {sums}, {a}, {b}, {sums};"
            );
        }
    }
}
