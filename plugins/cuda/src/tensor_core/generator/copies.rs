//! Fills stages with `cp.async`. Eight threads copy a line, and the block makes several passes.
//!
//! A chunk lies wholly inside or outside its operand, whose lines are whole chunks.

use super::code::{Code, emit};
use super::variant::Side;
use super::{CHUNK, Element, LINE, Major, Variant};

const CHUNKS_PER_LINE: u32 = LINE / CHUNK;

/// A multiple of eight, so a thread's chunk has the same place in each of its lines.
fn lines_per_pass(variant: &Variant) -> u32 {
    variant.tiling.threads() / CHUNKS_PER_LINE
}

pub fn passes(variant: &Variant, side: Side) -> u32 {
    variant.tiling.tile[side.axis] / lines_per_pass(variant)
}

/// Works out where the thread's first chunk comes from and goes.
pub fn declare(code: &mut Code, variant: &Variant, side: Side) {
    let Side { name, extent, start, offset, .. } = side;
    let bytes = variant.element.bytes();
    // Chunk c of line l goes to place c ^ l. A warp reads two chunks from each of four lines of a
    // TF32 panel, so there it is c ^ 2l.
    let spread = if (variant.element, side.major) == (Element::Tf32, Major::Outer) { 2 } else { 1 };
    emit!(
        code,
        ".reg .u64 %{name}_source, %{name}_pitch;
         .reg .u32 %{name}_target;
         // The thread's first k in a stage, and how much of the outer axis is left from its start.
         .reg .s32 %{name}_depth, %{name}_left;
         ld.param.u64 %{name}_source, [{name}];
         cvta.to.global.u64 %{name}_source, %{name}_source;
         ld.param.u64 %{name}_pitch, [{name}_pitch];
         div.u32 %y, %thread, {CHUNKS_PER_LINE};
         rem.u32 %x, %thread, {CHUNKS_PER_LINE};
         mul.lo.u32 %z, %y, {spread};
         xor.b32 %z, %z, %x;
         rem.u32 %z, %z, {CHUNKS_PER_LINE};
         mad.lo.u32 %z, %z, {CHUNK}, %shared;
         mad.lo.u32 %z, %y, {LINE}, %z;
         add.u32 %{name}_target, %z, {offset};
         mul.lo.u32 %x, %x, {CHUNK} / {bytes};"
    );
    // `%x` counts elements along a line, and `%y` lines.
    let (depth, outer) = if side.major == Major::K { ("%x", "%y") } else { ("%y", "%x") };
    emit!(
        code,
        "mov.u32 %{name}_depth, {depth};
         add.u32 {outer}, {outer}, {start};
         sub.s32 %{name}_left, {extent}, {outer};
         mad.wide.u32 %{name}_source, %x, {bytes}, %{name}_source;
         cvt.u64.u32 %wide, %y;
         mad.lo.u64 %{name}_source, %wide, %{name}_pitch, %{name}_source;"
    );
    for axis in ["inner", "outer"] {
        emit!(
            code,
            ".reg .u64 %{name}_{axis};
             ld.param.u64 %{name}_{axis}, [{name}_{axis}];
             cvt.u64.u32 %wide, %{axis}_batch;
             mad.lo.u64 %{name}_source, %wide, %{name}_{axis}, %{name}_source;"
        );
    }
}

/// Starts the thread's copy of one pass into the stage at `%writing`.
pub fn start(code: &mut Code, variant: &Variant, side: Side, pass: u32) {
    let (name, panel) = (side.name, variant.element.per_line());
    let line = pass * lines_per_pass(variant);
    // How far this chunk is from the thread's first: along k and the outer axis, then in memory.
    let (depth, outer, pitches, bytes) = match side.major {
        Major::K => (0, line, line, 0),
        Major::Outer => (line % panel, line / panel * panel, line % panel, line / panel * LINE),
    };
    let target = line * LINE;
    emit!(
        code,
        "sub.s32 %x, %uncopied, %{name}_depth;
         setp.le.s32 %p, %x, {depth};
         setp.le.or.s32 %p, %{name}_left, {outer}, %p;
         mad.lo.u64 %wide, %{name}_pitch, {pitches}, %{name}_source;
         add.u32 %x, %{name}_target, %writing;
         cp.async.cg.shared.global [%x + {target}], [%wide + {bytes}], {CHUNK}, %p;"
    );
}

/// Moves the source on by one stage.
pub fn advance(code: &mut Code, variant: &Variant, side: Side) {
    let (name, depth) = (side.name, variant.element.per_line());
    match side.major {
        Major::K => emit!(code, "add.u64 %{name}_source, %{name}_source, {LINE};"),
        Major::Outer => {
            emit!(code, "mad.lo.u64 %{name}_source, %{name}_pitch, {depth}, %{name}_source;");
        }
    }
}
