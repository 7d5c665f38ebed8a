//! Tensors: immutable, strided views of device memory.

mod element;
pub(crate) mod layout;
mod methods;
mod read;

use std::fmt;
use std::sync::Arc;

pub use element::Element;
use layout::Layout;
use registry_core::DType;

use crate::device::Storage;
use crate::graph::Trace;
use crate::program::ValueId;
use crate::{Device, Error, Result};

/// An array on a device.
///
/// A tensor is an immutable value, and cloning one is cheap. Ops queue work and return at once, so
/// an error in that work surfaces at the next read or [`Device::wait`]. `reshape`, `transpose`,
/// `slice` and `broadcast_to` share the tensor's memory where they can. A method that takes
/// `&mut self` writes in place, after copying if another tensor shares the memory.
///
/// ```
/// # let device = registry_host::Registry::new().open("cpu")?;
/// let x = device.upload(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
/// let y = x.matmul(&x.transpose(&[1, 0])?)?;
/// assert_eq!(y.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
/// # Ok::<(), registry_host::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    pub(crate) source: Source,
    pub(crate) layout: Layout,
}

#[derive(Clone)]
pub(crate) enum Source {
    Stored(Arc<Storage>),
    /// A value of a graph that is being recorded.
    Traced(Arc<Trace>, ValueId, DType),
}

impl Tensor {
    pub(crate) fn stored(storage: Arc<Storage>, layout: Layout) -> Self {
        Self { source: Source::Stored(storage), layout }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// How many elements apart the neighbours along each axis are in memory.
    pub fn strides(&self) -> &[isize] {
        &self.layout.strides
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        match &self.source {
            Source::Stored(storage) => storage.buffer.dtype(),
            Source::Traced(_, _, dtype) => *dtype,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.layout.is_empty()
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        match &self.source {
            Source::Stored(storage) => &storage.device,
            Source::Traced(trace, ..) => &trace.device,
        }
    }

    /// The same values in row-major order. A tensor that is so already is not copied.
    pub fn contiguous(&self) -> Result<Self> {
        if self.layout.is_contiguous() { Ok(self.clone()) } else { self.copied() }
    }

    /// The same values in a buffer of their own, which they fill.
    pub fn copied(&self) -> Result<Self> {
        self.device().copy(self)
    }

    pub(crate) fn storage(&self, call: &str) -> Result<&Arc<Storage>> {
        match &self.source {
            Source::Stored(storage) => Ok(storage),
            Source::Traced(..) => Err(Error::argument(
                call,
                "this tensor was made while a graph was recorded, and has no values: \
                 return it from the graph's function instead",
            )),
        }
    }

    /// Makes this the only tensor of a buffer that it fills, so that it can be written.
    pub(crate) fn make_writable(&mut self) -> Result<()> {
        let Source::Stored(storage) = &mut self.source else { return Ok(()) };
        let owned = Arc::get_mut(storage)
            .is_some_and(|storage| !storage.borrowed && !*storage.lent.get_mut());
        if !(owned && self.layout.fills(storage.buffer.capacity())) {
            *self = self.copied()?;
        }
        Ok(())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?} on {})", self.dtype(), self.shape(), self.device().id())
    }
}
