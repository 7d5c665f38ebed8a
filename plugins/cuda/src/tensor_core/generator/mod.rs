//! Tiles a matrix product and writes its PTX. It uses only `std`, so tests can build it alone.
//!
//! Both families of kernels keep an operand's tile in shared memory the same way: as *lines* of 128
//! bytes that are contiguous in the operand, whose 16-byte *chunks* are permuted so that the same
//! chunk of eight lines falls in different banks. One *stage* of the pipeline holds a line's worth
//! of `k` for both operands. Reads past an edge give zeros, so only stores need to know the edges.

pub mod choice;
mod code;
mod copies;
mod fragments;
mod mma;
mod schedule;
mod store;
mod variant;
mod wgmma;

pub use choice::Chip;
pub use schedule::{Launch, Sizes};
pub use variant::{Element, Family, Major, Tiling, Variant};
pub use wgmma::PANEL;

use code::{Code, emit};

/// The name of every kernel.
pub const ENTRY: &str = "tensor_core_matmul";
/// The bytes of a line.
const LINE: u32 = 128;
/// The bytes of a chunk, which is also the alignment that the operands need.
pub const CHUNK: u32 = 16;
/// The bytes of `k` that one matrix instruction consumes.
const STEP: u32 = 32;
const STEPS_PER_STAGE: u32 = LINE / STEP;
const WARP: u32 = 32;

/// The kernel of `variant`. Its parameters are, in order:
///
/// - `a` and `b`: tensor maps for [`Family::Wgmma`], and addresses for [`Family::Mma`];
/// - the address of the contiguous output;
/// - each of [`Launch::words`], as a `u32`;
/// - for `a` and then `b`, the bytes between lines, inner batches and outer batches, as `u64`s.
pub fn ptx(variant: &Variant) -> String {
    let mut code = Code::default();
    let Tiling { family, cluster, .. } = variant.tiling;
    let (version, target, operands) = match family {
        Family::Wgmma => {
            ("8.0", "sm_90a", ".param .align 64 .b8 a[128], .param .align 64 .b8 b[128]")
        }
        Family::Mma => ("7.5", "sm_80", ".param .u64 a, .param .u64 b"),
    };
    let words = schedule::WORDS.map(|name| format!(".param .u32 {name}")).join(", ");
    let threads = variant.tiling.threads();
    emit!(
        code,
        ".version {version}
         .target {target}
         .address_size 64
         .extern .shared .align 1024 .b8 stages[];
         .visible .entry {ENTRY}(
         {operands}, .param .u64 output,
         {words},
         .param .u64 a_pitch, .param .u64 a_inner, .param .u64 a_outer,
         .param .u64 b_pitch, .param .u64 b_inner, .param .u64 b_outer)
         .maxntid {threads}, 1, 1
         .minnctapersm 1"
    );
    if cluster > 1 {
        emit!(code, ".explicitcluster\n.reqnctapercluster {cluster}, 1, 1");
    }
    // The shuffle tells the compiler that `%warp` is the same across a warp.
    emit!(
        code,
        "{{
         .reg .u32 %thread, %warp, %lane, %shared, %x, %y, %z;
         .reg .u64 %wide;
         .reg .pred %p;
         mov.u32 %thread, %tid.x;
         and.b32 %lane, %thread, 31;
         shr.u32 %warp, %thread, 5;
         shfl.sync.idx.b32 %warp, %warp, 0, 31, -1;
         mov.u32 %shared, stages;"
    );
    schedule::declare(&mut code);
    match family {
        Family::Wgmma => wgmma::body(&mut code, variant),
        Family::Mma => mma::body(&mut code, variant),
    }
    emit!(code, "ret;\n}}");
    code.finish()
}
