//! Rounds a warp's sums and writes those that lie inside the output.
//!
//! Both families hold sums in blocks of 16 rows by 8 columns, four registers to a block. Lane `l` has
//! columns `2 * (l % 4)` and the next, of row `l / 4` and then of the row eight below.

use super::code::{Code, emit};
use super::{CHUNK, Element, Variant};

/// Stores `%sum`, whose first element belongs at `%top` and `%left` of `%batch`.
pub fn sums(code: &mut Code, variant: &Variant) {
    let bytes = variant.element.bytes();
    emit!(
        code,
        ".reg .u64 %target, %row_target;
         .reg .s32 %rows_left, %columns_left, %in_quad;
         .reg .pred %row_inside, %bit1, %bit2;
         .reg .b32 %pair<4>;
         .reg .b16 %half;
         and.b32 %in_quad, %lane, 3;
         shr.u32 %x, %lane, 2;
         add.u32 %top, %top, %x;
         sub.s32 %rows_left, %m, %top;
         cvt.u64.u32 %wide, %top;
         mad.wide.u32 %wide, %batch, %m, %wide;
         mul.wide.u32 %target, %n, {bytes};
         mul.lo.u64 %wide, %wide, %target;
         ld.param.u64 %target, [output];
         cvta.to.global.u64 %target, %target;
         // Wide stores need every row to start on a chunk.
         cvt.u32.u64 %x, %target;
         mul.lo.u32 %y, %n, {bytes};
         or.b32 %x, %x, %y;
         and.b32 %x, %x, {CHUNK} - 1;
         add.u64 %target, %target, %wide;
         setp.ne.u32 %p, %x, 0;
         @%p bra.uni store_singly;"
    );
    match variant.element {
        Element::Tf32 => each_row(code, variant, 2, store_pairs),
        Element::F16 | Element::Bf16 => {
            for bit in [1, 2] {
                emit!(code, "and.b32 %x, %lane, {bit};\nsetp.ne.u32 %bit{bit}, %x, 0;");
            }
            each_row(code, variant, 8, store_chunks);
        }
    }
    emit!(code, "bra.uni stored;\nstore_singly:");
    each_row(code, variant, 2, store_singly);
    emit!(code, "stored:");
}

/// Stores a thread's part of one row, given the first of its two registers in each block.
type StoreRow = fn(&mut Code, Element, &[u32]);

/// Runs `store` on each of a thread's rows. Neighbouring lanes start `lane_columns` apart.
fn each_row(code: &mut Code, variant: &Variant, lane_columns: u32, store: StoreRow) {
    let ([rows, columns], bytes) = (variant.tiling.warp, variant.element.bytes());
    emit!(
        code,
        "mad.lo.u32 %x, %in_quad, {lane_columns}, %left;
         sub.s32 %columns_left, %n, %x;
         mad.wide.u32 %target, %x, {bytes}, %target;"
    );
    for row in (0..rows).step_by(8) {
        let row_bytes = row * bytes;
        emit!(
            code,
            "setp.gt.s32 %row_inside, %rows_left, {row};
             mad.wide.u32 %row_target, %n, {row_bytes}, %target;"
        );
        let blocks = columns / 8;
        let first = |block| 4 * (row / 16 * blocks + block) + row % 16 / 4;
        store(code, variant.element, &(0..blocks).map(first).collect::<Vec<_>>());
    }
}

/// Stores `value` this many columns on, if that is inside the output.
fn guarded(code: &mut Code, element: Element, column: u32, kind: &str, value: &str) {
    let offset = column * element.bytes();
    emit!(
        code,
        "setp.gt.and.s32 %p, %columns_left, {column}, %row_inside;
         @%p st.global.{kind} [%row_target + {offset}], {value};"
    );
}

/// Four lanes transpose four blocks among them, so that each writes a whole chunk.
fn store_chunks(code: &mut Code, element: Element, sums: &[u32]) {
    let name = element.name();
    for (column, four) in (0..).step_by(32).zip(sums.chunks(4)) {
        for (pair, low) in four.iter().enumerate() {
            emit!(code, "cvt.rn.{name}x2.f32 %pair{pair}, %sum{}, %sum{low};", low + 1);
        }
        for (bit, low) in [(1, 0), (1, 2), (2, 0), (2, 1)] {
            let high = low + bit;
            emit!(
                code,
                "selp.b32 %x, %pair{low}, %pair{high}, %bit{bit};
                 shfl.sync.bfly.b32 %x, %x, {bit}, 31, -1;
                 selp.b32 %pair{low}, %x, %pair{low}, %bit{bit};
                 selp.b32 %pair{high}, %pair{high}, %x, %bit{bit};"
            );
        }
        guarded(code, element, column, "v4.b32", "{%pair0, %pair1, %pair2, %pair3}");
    }
}

fn store_pairs(code: &mut Code, element: Element, sums: &[u32]) {
    for (column, low) in (0..).step_by(8).zip(sums) {
        guarded(code, element, column, "v2.f32", &format!("{{%sum{low}, %sum{}}}", low + 1));
    }
}

fn store_singly(code: &mut Code, element: Element, sums: &[u32]) {
    for (column, &low) in (0..).step_by(8).zip(sums) {
        for (column, sum) in [(column, low), (column + 1, low + 1)] {
            if element == Element::Tf32 {
                guarded(code, element, column, "f32", &format!("%sum{sum}"));
            } else {
                emit!(code, "cvt.rn.{}.f32 %half, %sum{sum};", element.name());
                guarded(code, element, column, "b16", "%half");
            }
        }
    }
}
