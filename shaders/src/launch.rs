//! What the planner hands a backend.

use std::sync::Arc;

use registry_core::DType;

/// The launches that carry out one op on the layouts of its spec.
///
/// Every buffer's allocation is rounded up to a multiple of 16 bytes, and a binding may reach that
/// far. Kernels still change no byte past an output's last element.
#[derive(Clone, Debug, Default)]
pub struct LaunchList {
    /// The size in bytes of each buffer that lives only while these launches run. What it holds at
    /// first is unspecified.
    pub scratch: Vec<u64>,
    /// What to run. Each sees the writes of those before it.
    pub launches: Vec<Launch>,
}

/// A WGSL module whose entry point is `main`.
///
/// Its storage buffers are bindings 0, 1, ... of group 0. It is compiled without bounds checks and
/// without zeroing workgroup memory. Backends cache compiled kernels by this value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// A name for logs and profilers, of letters, digits and `_`.
    pub label: String,
    /// The module.
    pub wgsl: String,
    /// Whether each binding is `read_write`.
    pub writable: Vec<bool>,
    /// Where it reads its parameters.
    pub params: ParamSpace,
}

/// How a launch's parameters reach its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ParamSpace {
    /// It has none.
    None,
    /// As `var<immediate>`.
    Immediate,
    /// As `var<uniform>`, at the binding after the storage buffers.
    Uniform,
}

/// One grid of workgroups.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel.
    pub source: Arc<Source>,
    /// Its storage buffers, in binding order. A writable buffer is bound only once.
    pub bindings: Vec<Binding>,
    /// Its uniforms from [`TensorMap::FIRST_BINDING`] on, if the target has
    /// [warpgroups](crate::MatrixUnits::Warpgroup).
    pub tensor_maps: Vec<TensorMap>,
    /// Its parameter block, in full. Every launch of one source has the same number of words.
    pub params: Vec<u32>,
    /// The words of `params` that each dispatch overwrites.
    pub scalars: Vec<ScalarParam>,
    /// Workgroups along each axis, none of them 0.
    pub workgroups: [u32; 3],
    /// An estimate of its work, in multiply-adds. Moving a byte counts as four.
    pub work: u64,
}

impl Launch {
    /// Writes a dispatch's scalars into `params`, a copy of this launch's.
    #[inline]
    pub fn patch(&self, params: &mut [u32], scalars: &[u64]) {
        for param in &self.scalars {
            let bits = scalars.get(param.scalar).copied().unwrap_or_default();
            params[param.word] = if param.high { (bits >> 32) as u32 } else { bits as u32 };
        }
    }
}

/// Half of a run-time scalar, and where it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScalarParam {
    /// Its position in the dispatch's scalars.
    pub scalar: usize,
    /// Whether this is its upper 32 bits.
    pub high: bool,
    /// The word of the parameter block.
    pub word: usize,
}

/// A window of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    /// The buffer.
    pub resource: Resource,
    /// Where the window starts, in bytes from the start of the buffer.
    pub offset: u64,
    /// Its length in bytes, a positive multiple of 4.
    pub size: u64,
}

/// A tensor as the Tensor Memory Accelerator (TMA) of a Hopper GPU sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// The buffer.
    pub resource: Resource,
    /// Where the tensor starts in it, in bytes.
    pub offset: u64,
    /// A half type, or `f32`, which is rounded to TF32 as it is copied.
    pub dtype: DType,
    /// Its extents, from the contiguous axis outwards. What lies past them is read as zeros.
    pub extents: [u64; 4],
    /// In bytes, for every axis but the first.
    pub strides: [u64; 3],
    /// The extents of one copy, whose lines of 128 bytes are swizzled in workgroup memory.
    pub tile: [u32; 4],
}

impl TensorMap {
    /// The binding of a launch's first map.
    pub const FIRST_BINDING: u32 = 128;
}

/// A buffer that a launch can bind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// That of this input of the dispatch.
    Input(usize),
    /// That of this output.
    Output(usize),
    /// This one of [`LaunchList::scratch`].
    Scratch(usize),
    /// The device's fault flag, one `atomic<u32>`.
    Faults,
}
