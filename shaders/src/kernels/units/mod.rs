//! What the kernels for matrix units share: operands' tiles in workgroup memory, and the way out for
//! their sums.
//!
//! Operands move in *chunks* of 16 bytes. A tile is *lines* of chunks, which run as the operand does in
//! memory: along `k` if it is k-major, and else along the output. The unit multiplies *fragments*.

mod repack;

use minijinja::context;
use registry_core::DType;
pub(super) use repack::{fits as can_repack, repack};

use super::kernel::Kernel;
use crate::space::View;
use crate::{MatrixUnits, Target};

/// The bytes of a chunk.
pub(super) const CHUNK: u64 = 16;
/// The chunks across a swizzled tile. A wider one is several such *panels*, one after another.
pub(super) const PANEL: u64 = 8;
/// The workgroup memory that CUDA keeps for itself in each workgroup.
const RESERVED_BYTES: u64 = 1024;

/// The instructions that a kernel multiplies with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Instructions {
    Cooperative,
    /// `mma.sync`.
    Warp,
    /// `wgmma`.
    Warpgroup,
}

/// A target's matrix units, as one kernel uses them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Units {
    pub instructions: Instructions,
    pub dtype: DType,
    /// The rows of a fragment.
    pub side: u64,
    /// The invocations of a subgroup, which the templates call a warp.
    pub warp: u64,
}

/// The shape of one operand's tile.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tile {
    pub lines: u64,
    pub chunks: u64,
    pub k_major: bool,
}

/// The part of the sums that one warp holds, and how it leaves through `strips.wgsl`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sums {
    /// The warps of the workgroup that hold any.
    pub warps: u64,
    /// How many of them share out `k`, and so hold parts of the same sums.
    pub deep: u64,
    /// Fragments down, and the rows from one to the next.
    pub down: u64,
    pub row_gap: u64,
    pub columns: u64,
    /// The columns that leave at a time, and the vectors from one row of them to the next.
    pub strip: u64,
    pub pitch: u64,
    /// How many strips early the epilogue's operands are loaded, at most.
    pub ahead: u64,
}

/// The elements in a chunk.
pub(super) fn per_chunk(dtype: DType) -> u64 {
    CHUNK / dtype.size() as u64
}

/// Whether `view` runs along `axis`, and each of those runs starts a chunk.
pub(super) fn is_chunked(view: &View, shape: &[u64], axis: usize) -> bool {
    let whole = |elements: i64| elements % per_chunk(view.dtype) as i64 == 0;
    let mut others = (0..shape.len()).filter(|&other| other != axis && shape[other] > 1);
    view.strides[axis] == 1 && whole(view.offset) && others.all(|other| whole(view.strides[other]))
}

/// The workgroup memory of each of `resident` workgroups that share a compute unit.
pub(super) fn room(target: &Target, resident: u64) -> u64 {
    match target.opt_in_bytes {
        0 => target.workgroup_bytes.into(),
        all => ((u64::from(all) + RESERVED_BYTES) / resident).saturating_sub(RESERVED_BYTES),
    }
}

impl Units {
    /// `None` if the target has no such instructions for `dtype`, where `f32` stands for TF32.
    pub fn of(target: &Target, instructions: Instructions, dtype: DType) -> Option<Self> {
        let side = match (target.matrix_units?, instructions) {
            (MatrixUnits::Cooperative { side }, Instructions::Cooperative)
                if dtype == DType::F16 =>
            {
                side
            }
            (MatrixUnits::Warp | MatrixUnits::Warpgroup, Instructions::Warp) => 16,
            (MatrixUnits::Warpgroup, Instructions::Warpgroup) => 16,
            _ => return None,
        };
        Some(Self { instructions, dtype, side: side.into(), warp: target.subgroup_sizes?.0.into() })
    }

    /// The chunks along `k` that one instruction takes.
    pub fn step_chunks(&self) -> u64 {
        self.side / 8
    }

    /// The chunks of workgroup memory that a tile takes. A spare one in each line, or else the swizzle
    /// that `wgmma` expects, spreads a fragment over the memory banks.
    pub fn size(&self, tile: Tile) -> u64 {
        match self.instructions {
            Instructions::Warpgroup => tile.lines * tile.chunks.next_multiple_of(PANEL),
            _ => tile.lines * (tile.chunks + 1),
        }
    }

    /// The chunks of workgroup memory through which `sums` leave.
    pub fn strips_size(&self, sums: Sums) -> u64 {
        sums.warps * self.side * sums.pitch
    }

    fn name(&self) -> &'static str {
        match self.instructions {
            Instructions::Cooperative => "cooperative",
            Instructions::Warp => "warp",
            Instructions::Warpgroup => "warpgroup",
        }
    }

    fn element(&self) -> &'static str {
        if self.dtype == DType::F32 { "tf32" } else { self.dtype.name() }
    }

    /// Declares the workgroup array `tiles` of `chunks`, and the instructions. `resident` workgroups
    /// should fit a compute unit.
    pub fn declare(&self, kernel: &mut Kernel<'_>, chunks: u64, resident: u64) {
        kernel.define("instructions", self.name());
        kernel.define("element", self.element());
        kernel.define("resident", resident);
        kernel.constant("WARP", self.warp);
        kernel.constant("FRAGMENT", self.side);
        kernel.constant("PER_CHUNK", per_chunk(self.dtype));
        kernel.constant("STEP_CHUNKS", self.step_chunks());
        kernel.constant("TILE_CHUNKS", chunks);
        kernel.include("units/instructions.wgsl");
    }

    /// Adds the functions of `tile.wgsl` for the operand `name`, which is on the left of a product or
    /// on its right. With `copies`, the kernel has bound it as chunks.
    pub fn declare_tile(
        &self,
        kernel: &mut Kernel<'_>,
        name: &str,
        tile: Tile,
        left: bool,
        copies: bool,
    ) {
        let prefix = name.to_uppercase();
        kernel.constant(format_args!("{prefix}_LINES"), tile.lines);
        kernel.constant(format_args!("{prefix}_CHUNKS"), tile.chunks);
        kernel.constant(format_args!("{prefix}_SIZE"), self.size(tile));
        let variables = context!(
            name, left, copies, NAME => prefix, k_major => tile.k_major,
            instructions => self.name(), element => self.element(), side => self.side,
        );
        kernel.include_with("units/tile.wgsl", variables);
    }

    /// Adds `fn name(sums, a, b, keep)`, which starts a `wgmma` of 64 rows by `columns`. Without `a`,
    /// its left operand is in registers.
    pub fn declare_wgmma(
        &self,
        kernel: &mut Kernel<'_>,
        name: &str,
        columns: u64,
        a: Option<Tile>,
        b: Tile,
    ) {
        let transposed =
            a.into_iter().chain([b]).map(|tile| format!(", {}", u8::from(!tile.k_major)));
        let transposed =
            if self.dtype == DType::F32 { String::new() } else { transposed.collect() };
        let variables = context!(
            name, columns, transposed, in_registers => a.is_none(),
            depth => 2 * per_chunk(self.dtype), element => self.element(),
        );
        kernel.include_with("units/wgmma.wgsl", variables);
    }

    /// Adds `strips.wgsl`. If `turned`, a vector is four rows, and the results' axes are swapped.
    pub fn declare_sums(&self, kernel: &mut Kernel<'_>, sums: Sums, turned: bool) {
        let Sums { warps, deep, down, row_gap, columns, strip, pitch, ahead } = sums;
        let constants = [
            ("WARPS", warps),
            ("DEEP", deep),
            ("DOWN", down),
            ("ROW_GAP", row_gap),
            ("COLUMNS", columns),
            ("STRIP", strip),
            ("STRIP_PITCH", pitch),
            ("AHEAD", ahead.min(down * columns / strip)),
            ("STRIPS_ACROSS", columns / strip),
            ("STRIP_TURNS", (self.side * strip / 4).div_ceil(self.warp * deep)),
        ];
        constants.into_iter().for_each(|(name, value)| kernel.constant(name, value));
        kernel.define("turned", turned);
        kernel.include("units/strips.wgsl");
    }
}
