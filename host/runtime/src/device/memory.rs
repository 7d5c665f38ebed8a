//! Allocating device memory, and filling it from the host.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use registry_core::loader::{Buffer, HostBuffer};
use registry_core::{DType, DeviceError};

use super::Device;
use crate::ops::check_shape;
use crate::tensor::layout::Layout;
use crate::{Attrs, Element, Error, Result, Tensor};

/// How much of a tensor is in host memory at once while it streams to or from a device.
pub(crate) const CHUNK_BYTES: usize = 32 << 20;

/// A buffer that tensors share.
pub(crate) struct Storage {
    pub buffer: Buffer,
    pub device: Device,
    /// Whether the memory is another library's, and so must not be written.
    pub borrowed: bool,
    /// Whether another library has been told the address, and so may have work queued on it.
    pub lent: AtomicBool,
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Some(budget) = self.device.0.budget.as_ref().filter(|_| !self.borrowed) {
            budget.give_back((self.buffer.capacity() * self.buffer.dtype().size()) as u64);
        }
    }
}

/// The memory limit. Backends apply it to their pools; this holds it for those that don't.
pub(super) struct Budget {
    free: AtomicU64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { free: AtomicU64::new(limit) }
    }

    fn take(&self, requested: u64) -> Result<(), DeviceError> {
        let taken = self.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(requested));
        taken.map(drop).map_err(|free| DeviceError::OutOfMemory { requested, free: Some(free) })
    }

    fn give_back(&self, bytes: u64) {
        self.free.fetch_add(bytes, Relaxed);
    }
}

/// Bytes of page-locked host memory, which its device copies to and from at the bus's full rate.
pub struct HostMemory(HostBuffer);

impl Deref for HostMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl DerefMut for HostMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.as_mut()
    }
}

impl Device {
    /// Copies `data`, in row-major order, to a new tensor.
    pub fn upload<T: Element>(&self, data: &[T], shape: impl AsRef<[usize]>) -> Result<Tensor> {
        self.upload_valid(T::DTYPE, shape.as_ref(), bytemuck::cast_slice(data))
    }

    /// Copies packed elements, in the host's byte order, to a new tensor.
    pub fn upload_bytes(
        &self,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        bytes: &[u8],
    ) -> Result<Tensor> {
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            let bools: Vec<bool> = bytes.iter().map(|&byte| byte != 0).collect();
            return self.upload(&bools, shape);
        }
        self.upload_valid(dtype, shape.as_ref(), bytes)
    }

    /// A 0-d tensor.
    pub fn scalar<T: Element>(&self, value: T) -> Result<Tensor> {
        self.upload(&[value], [])
    }

    /// A tensor of zeros.
    pub fn zeros(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        self.full(dtype, shape, 0.0)
    }

    /// A tensor with `value` in every element.
    pub fn full(&self, dtype: DType, shape: impl AsRef<[usize]>, value: f64) -> Result<Tensor> {
        let attrs =
            Attrs::new().with("shape", shape.as_ref()).with("dtype", dtype).with("value", value);
        Ok(self.run_named("full", &[], &attrs)?.swap_remove(0))
    }

    /// Page-locked host memory for [`upload_bytes`](Self::upload_bytes) and
    /// [`Tensor::read_into`]. A backend that has none gives [`DeviceError::Unsupported`].
    pub fn host_memory(&self, bytes: usize) -> Result<HostMemory> {
        self.handle().alloc_host(bytes).map(HostMemory).map_err(|error| self.error(error))
    }

    /// A new tensor whose bytes `fill` supplies in order, a piece at a time.
    #[doc(hidden)]
    pub fn upload_chunks(
        &self,
        dtype: DType,
        shape: &[usize],
        mut fill: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Tensor> {
        let storage = self.alloc_for("upload", dtype, shape)?;
        let total = storage.buffer.capacity() * dtype.size();
        let mut chunk = vec![0; total.min(CHUNK_BYTES)];
        for at in (0..total).step_by(CHUNK_BYTES) {
            let piece = &mut chunk[..CHUNK_BYTES.min(total - at)];
            fill(piece)?;
            if dtype == DType::Bool {
                piece.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            storage.buffer.write(at, piece).map_err(|error| self.error(error))?;
        }
        Ok(Tensor::stored(storage, Layout::contiguous(shape)))
    }

    fn upload_valid(&self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        let needed = check_shape("upload", shape)?;
        if bytes.len() != needed * dtype.size() {
            let given = bytes.len() as f64 / dtype.size() as f64;
            let problem =
                format!("the shape {shape:?} needs {needed} elements, but there are {given}");
            return Err(Error::shape("upload", problem));
        }
        let storage = self.alloc_for("upload", dtype, shape)?;
        if needed > 0 {
            storage.buffer.write(0, bytes).map_err(|error| self.error(error))?;
        }
        Ok(Tensor::stored(storage, Layout::contiguous(shape)))
    }

    /// Memory for a tensor whose dtype and shape came from the caller.
    pub(crate) fn alloc_for(
        &self,
        call: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Arc<Storage>> {
        self.require(dtype)?;
        self.alloc(dtype, check_shape(call, shape)?)
    }

    #[inline]
    pub(crate) fn alloc(&self, dtype: DType, len: usize) -> Result<Arc<Storage>> {
        let bytes = (len * dtype.size()) as u64;
        let buffer = match &self.0.budget {
            None => self.handle().alloc(dtype, len),
            Some(budget) => budget.take(bytes).and_then(|()| {
                self.handle().alloc(dtype, len).inspect_err(|_| budget.give_back(bytes))
            }),
        };
        let buffer = buffer.map_err(|error| self.error(error))?;
        Ok(Arc::new(Storage { buffer, device: self.clone(), borrowed: false, lent: false.into() }))
    }
}
