//! Reads `mma.sync`'s operands from a stage.
//!
//! A *block* is 16 of the outer axis by one step of `k`. Each of its four quarters fills a register.
//! The swizzle only permutes the chunks of a line, so moving along a line is an exclusive or.

use super::code::{Code, emit, vector};
use super::variant::Side;
use super::{CHUNK, Element, LINE, Major, STEP, Variant};

const BLOCK: u32 = 16;

/// The prefix of the registers for `step`. There are two sets, so reads can run a step ahead.
pub fn registers(side: Side, step: u32) -> String {
    format!("{}_{}", side.name, ["even", "odd"][step as usize % 2])
}

/// Which bit of a quarter's number picks its half of the outer axis, and which its half of `k`.
/// This is the order in which the instruction takes registers.
fn quarter_bits(side: Side) -> (u32, u32) {
    if side.axis == 0 { (0, 1) } else { (1, 0) }
}

/// Sets the address at which the lane reads the first block of the first stage.
pub fn declare(code: &mut Code, variant: &Variant, side: Side) {
    let Side { name, offset, .. } = side;
    let count = variant.tiling.warp[side.axis] / 4;
    let (outer_bit, depth_bit) = quarter_bits(side);
    emit!(
        code,
        ".reg .b32 %{name}_even<{count}>, %{name}_odd<{count}>, %{name}_reader;
         // For ldmatrix, lanes 8q to 8q + 7 point at the lines of quarter q.
         bfe.u32 %x, %lane, 3 + {outer_bit}, 1;
         bfe.u32 %y, %lane, 3 + {depth_bit}, 1;
         and.b32 %z, %lane, 7;"
    );
    // Each arm leaves the line in `%x`, and the byte of that line in `%y`.
    match (side.major, variant.element) {
        (Major::K, _) => emit!(
            code,
            "mad.lo.u32 %x, %x, 8, %z;
             add.u32 %x, %x, %{name}_warp;
             xor.b32 %y, %y, %z;
             mul.lo.u32 %y, %y, {CHUNK};"
        ),
        // ldmatrix can't transpose 32-bit elements, so each lane reads its own.
        (Major::Outer, Element::Tf32) => emit!(
            code,
            "and.b32 %z, %lane, 3;
             add.u32 %x, %z, %{name}_warp;
             and.b32 %y, %lane, 28;
             mul.lo.u32 %z, %z, 2 * {CHUNK};
             xor.b32 %y, %y, %z;"
        ),
        // A warp may start in the middle of a panel.
        (Major::Outer, _) => emit!(
            code,
            "bfe.u32 %{name}_reader, %{name}_warp, 3, 3;
             add.u32 %{name}_reader, %{name}_reader, %x;
             and.b32 %x, %{name}_warp, -{panel};
             mad.lo.u32 %x, %y, 8, %x;
             add.u32 %x, %x, %z;
             xor.b32 %y, %{name}_reader, %z;
             mul.lo.u32 %y, %y, {CHUNK};",
            panel = variant.element.per_line()
        ),
    }
    emit!(
        code,
        "mad.lo.u32 %x, %x, {LINE}, %y;
         add.u32 %x, %x, %shared;
         add.u32 %{name}_reader, %x, {offset};"
    );
}

/// Reads the warp's blocks for one step of the stage at `%reading`.
pub fn read(code: &mut Code, variant: &Variant, side: Side, step: u32) {
    let set = registers(side, step);
    let (outer_bit, depth_bit) = quarter_bits(side);
    let mut load = |instruction: &str, into: &str, lines: u32, along: u32| {
        emit!(
            code,
            "xor.b32 %x, %{}_reader, {along};
             add.u32 %x, %x, %reading;
             {instruction} {into}, [%x + {}];",
            side.name,
            lines * LINE
        );
    };
    let (bytes, panel) = (variant.element.bytes(), variant.element.per_line());
    let depth = step * STEP / bytes;
    for block in 0..variant.tiling.warp[side.axis] / BLOCK {
        let (outer, quarters) = (block * BLOCK, vector(&set, 4 * block..4 * block + 4));
        match (side.major, variant.element) {
            (Major::K, _) => {
                load("ldmatrix.sync.aligned.m8n8.x4.shared.b16", &quarters, outer, depth * bytes);
            }
            (Major::Outer, Element::Tf32) => {
                for quarter in 0..4 {
                    let outer = outer + 8 * ((quarter >> outer_bit) & 1);
                    let depth = depth + 4 * ((quarter >> depth_bit) & 1);
                    let into = format!("%{set}{}", 4 * block + quarter);
                    let line = outer / panel * panel + depth;
                    load("ld.shared.b32", &into, line, outer % panel * bytes);
                }
            }
            (Major::Outer, _) => {
                let instruction = "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16";
                load(instruction, &quarters, depth, outer * bytes);
            }
        }
    }
}
