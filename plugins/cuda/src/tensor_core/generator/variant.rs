//! Everything that a kernel's text depends on.

use super::{LINE, WARP};

/// The type of the operands and the output. Sums are always `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F16,
    Bf16,
    /// `f32` in memory, rounded to ten bits before it is multiplied.
    Tf32,
}

impl Element {
    pub fn bytes(self) -> u32 {
        if self == Self::Tf32 { 4 } else { 2 }
    }

    /// The elements in a line, and so the extent of a stage along `k`.
    pub fn per_line(self) -> u32 {
        LINE / self.bytes()
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::Tf32 => "tf32",
        }
    }
}

/// Which axis of an operand is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Major {
    /// A row-major `a` or a column-major `b`. A tile has a line for each of its rows or columns.
    K,
    /// The other axis. A tile is a run of square *panels*, each with a line for each `k`.
    Outer,
}

/// The instructions that a kernel is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `wgmma` fed by the tensor copy engine: compute capability 9.0 alone, and half types alone.
    Wgmma,
    /// `mma.sync` fed by `cp.async`: 8.0 and everything later.
    Mma,
}

/// How the output is shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub family: Family,
    /// The rows and columns that a block computes at a time.
    pub tile: [u32; 2],
    /// The part of them that one warp holds.
    pub warp: [u32; 2],
    pub stages: u32,
    /// How many blocks, one below the other, share each load of `b`.
    pub cluster: u32,
}

impl Tiling {
    pub const fn wgmma(tile: [u32; 2], stages: u32, cluster: u32) -> Self {
        Self { family: Family::Wgmma, tile, warp: [16, tile[1]], stages, cluster }
    }

    pub const fn mma(tile: [u32; 2], warp: [u32; 2], stages: u32) -> Self {
        Self { family: Family::Mma, tile, warp, stages, cluster: 1 }
    }

    /// The warps that multiply.
    pub(super) fn warps(&self) -> u32 {
        (self.tile[0] / self.warp[0]) * (self.tile[1] / self.warp[1])
    }

    /// The sums that each of their threads holds.
    pub(super) fn sums(&self) -> u32 {
        self.warp[0] * self.warp[1] / WARP
    }

    pub fn threads(&self) -> u32 {
        let copying_warps = u32::from(self.family == Family::Wgmma);
        (self.warps() + copying_warps) * WARP
    }

    /// Where `b`'s tile starts in a stage.
    pub(super) fn b_offset(&self) -> u32 {
        self.tile[0] * LINE
    }

    pub(super) fn stage_bytes(&self) -> u32 {
        (self.tile[0] + self.tile[1]) * LINE
    }

    pub fn shared_bytes(&self) -> u32 {
        let barriers = if self.family == Family::Wgmma { super::wgmma::BARRIER_BYTES } else { 0 };
        self.stages * (self.stage_bytes() + barriers)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub element: Element,
    /// Of `a` and `b`.
    pub majors: [Major; 2],
    pub tiling: Tiling,
}

/// One operand, as the code that is the same for both sees it.
#[derive(Clone, Copy)]
pub(super) struct Side {
    /// 0 for `a`, whose outer axis is the output's rows, and 1 for `b`.
    pub axis: usize,
    /// Its parameter, and the prefix of its registers.
    pub name: &'static str,
    pub major: Major,
    /// The register with the extent of its outer axis.
    pub extent: &'static str,
    /// The register with the tile's start on that axis.
    pub start: &'static str,
    /// Where its tile starts in a stage.
    pub offset: u32,
}

impl Variant {
    pub(super) fn sides(&self) -> [Side; 2] {
        let ([a, b], offset) = (self.majors, self.tiling.b_offset());
        [
            Side { axis: 0, name: "a", major: a, extent: "%m", start: "%top", offset: 0 },
            Side { axis: 1, name: "b", major: b, extent: "%n", start: "%left", offset },
        ]
    }
}
