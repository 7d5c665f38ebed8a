//! Getting a tensor's values off its device.

use registry_core::DeviceError;

use super::layout::Layout;
use super::{Element, Tensor};
use crate::device::CHUNK_BYTES;
use crate::{Device, Error, Result};

impl Tensor {
    /// Waits for the work that makes this tensor, and returns its elements in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.expect::<T>("to_vec")?;
        let mut raw = self.zeroed::<T::Raw>(self.len())?;
        self.contiguous()?.read_at(0, bytemuck::cast_slice_mut(&mut raw))?;
        Ok(T::from_raw(raw))
    }

    /// As [`to_vec`](Self::to_vec), without blocking while the device works. Any runtime will do.
    pub async fn to_vec_async<T: Element>(&self) -> Result<Vec<T>> {
        self.expect::<T>("to_vec_async")?;
        let packed = self.contiguous()?;
        self.device().idle().await;
        packed.to_vec()
    }

    /// The one element of a tensor that has only one.
    pub fn item<T: Element>(&self) -> Result<T> {
        let first = if self.len() == 1 { self.to_vec()?.pop() } else { None };
        first.ok_or_else(|| Error::shape("item", format!("{:?} is not one element", self.shape())))
    }

    /// The elements' bytes, in row-major order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = self.zeroed(self.byte_len())?;
        self.read_into(&mut bytes)?;
        Ok(bytes)
    }

    /// Fills `bytes`, which must be exactly long enough, with the elements in row-major order.
    pub fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() != self.byte_len() {
            let problem = format!("{self:?} has {} bytes, not {}", self.byte_len(), bytes.len());
            return Err(Error::shape("read_into", problem));
        }
        self.contiguous()?.read_at(0, bytes)
    }

    /// The same values on `device`. They pass through host memory a piece at a time.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if self.device() == device {
            return Ok(self.clone());
        }
        let copy = device.alloc_for("to_device", self.dtype(), self.shape())?;
        self.read_chunks(|at, chunk| copy.buffer.write(at, chunk).map_err(|e| device.error(e)))?;
        Ok(Self::stored(copy, Layout::contiguous(self.shape())))
    }

    /// Hands `each` the bytes in order, a piece at a time, with where each piece starts.
    #[doc(hidden)]
    pub fn read_chunks(&self, mut each: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let (packed, total) = (self.contiguous()?, self.byte_len());
        let mut chunk = self.zeroed(total.min(CHUNK_BYTES))?;
        for at in (0..total.max(1)).step_by(CHUNK_BYTES) {
            let piece = &mut chunk[..CHUNK_BYTES.min(total - at)];
            packed.read_at(at, piece)?;
            if !piece.is_empty() {
                each(at, piece)?;
            }
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn byte_len(&self) -> usize {
        self.len() * self.dtype().size()
    }

    /// Reads from a contiguous tensor.
    fn read_at(&self, at: usize, into: &mut [u8]) -> Result<()> {
        let storage = self.storage("read")?;
        if into.is_empty() {
            return self.device().wait();
        }
        let start = self.layout.offset * self.dtype().size() + at;
        storage.buffer.read(start, into).map_err(|error| self.device().error(error))
    }

    fn expect<T: Element>(&self, call: &str) -> Result<()> {
        if self.dtype() == T::DTYPE {
            return Ok(());
        }
        let problem =
            format!("the tensor holds {}, not {}: `cast` it first", self.dtype(), T::DTYPE);
        Err(Error::dtype(call, problem))
    }

    fn zeroed<T: bytemuck::Zeroable>(&self, len: usize) -> Result<Vec<T>> {
        bytemuck::allocation::try_zeroed_vec(len).map_err(|()| {
            let error = DeviceError::OutOfMemory { requested: self.byte_len() as u64, free: None };
            Error::Device { device: "the host".into(), error }
        })
    }
}
