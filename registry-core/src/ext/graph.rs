//! The `graph` extension.

use serde::{Deserialize, Serialize};

use crate::{DType, Device, DeviceError, OpSpec};

/// The key in an entry's `limits` with which a backend asks, by `true`, for the host to pass in the
/// scratch buffers of its graphs. They then come among [`GraphSpec::outputs`], and graphs share them.
///
/// It suits a backend that replays the steps as they stand. One that compiles a graph as a whole plans
/// its memory better itself, and leaves this out.
pub const HOST_SCRATCH: &str = "graph_scratch_from_host";

/// The key in an entry's `limits` with which a backend says, by `true`, that its convolutions are
/// fastest on images whose channels are adjacent in memory. Graphs then keep them so.
pub const CHANNELS_LAST: &str = "prefers_channels_last";

/// The key in an entry's `limits` with which a backend says, by `true`, that it reorders the constant
/// weights of products. It must then claim `pack_weights`, and the ops that come with `packed`.
pub const PACKED_WEIGHTS: &str = "packs_weights";

/// A device that can run a whole list of ops as one kernel.
pub trait Graphs: Device {
    /// Compiles `graph`. On [`DeviceError::Unsupported`] the host submits its steps one by one.
    ///
    /// The host replays the kernel through [`Device::submit`]. The inputs of that dispatch are the
    /// buffers of [`GraphSpec::inputs`] and its outputs those of [`GraphSpec::outputs`], each as a
    /// flat view of the whole buffer. They may be different buffers each time. The kernel owns a
    /// buffer for every other slot.
    fn compile(&self, graph: &GraphSpec) -> Result<Self::Kernel, DeviceError>;
}

/// A list of dispatches over numbered buffers.
///
/// Each op is one that [`Device::prepare`] has accepted, so those that the backend claims arrive
/// whole. A slot may be written many times, and a step sees the latest write before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GraphSpec {
    /// The buffers.
    pub slots: Vec<Slot>,
    /// The slots that the caller fills. Two that are only read may be given the same buffer.
    pub inputs: Vec<usize>,
    /// The slots that the caller keeps. One that is also an input is state, updated in place; no
    /// other input is written.
    pub outputs: Vec<usize>,
    /// The distinct ops.
    pub ops: Vec<OpSpec>,
    /// What to run, in order.
    pub steps: Vec<Step>,
}

/// One buffer of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Slot {
    /// The type of its elements.
    pub dtype: DType,
    /// How many it holds.
    pub len: usize,
}

impl Slot {
    /// A slot of `len` elements.
    pub fn new(dtype: DType, len: usize) -> Self {
        Self { dtype, len }
    }
}

/// One dispatch of a graph. Its operands' layouts are those of its op.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Step {
    /// Its position in [`GraphSpec::ops`].
    pub op: usize,
    /// The slot of each input.
    pub inputs: Vec<usize>,
    /// The slot of each output.
    pub outputs: Vec<usize>,
    /// Its run-time scalars, which are the same on every replay.
    pub scalars: Vec<u64>,
}
