//! Contiguous operands that an op makes for its own use.

use registry_core::{DType, DeviceError};
use smallvec::SmallVec;

use super::map;
use crate::device::CpuDevice;
use crate::layout::View;
use crate::memory::Buffer;
use crate::program::Program;

/// It comes from the device's pool, so it counts towards the memory limit.
pub struct Temporary {
    buffer: Buffer,
    shape: SmallVec<[usize; 4]>,
    /// Zero along an axis of one element, which can thus be broadcast.
    strides: SmallVec<[isize; 4]>,
}

impl Temporary {
    pub fn new(device: &CpuDevice, dtype: DType, shape: &[usize]) -> Result<Self, DeviceError> {
        let mut strides = SmallVec::from_elem(0, shape.len());
        let mut count = 1usize;
        for (stride, &len) in strides.iter_mut().zip(shape).rev() {
            *stride = if len == 1 { 0 } else { count as isize };
            count = count.saturating_mul(len);
        }
        let buffer = device.pool.alloc(dtype, count, &device.workers)?;
        Ok(Self { buffer, shape: shape.into(), strides })
    }

    /// What `cast` gives for `view`.
    ///
    /// # Safety
    ///
    /// The view is live, and `cast` takes its dtype.
    pub unsafe fn of(
        device: &CpuDevice,
        cast: &Program,
        view: View<'_>,
    ) -> Result<Self, DeviceError> {
        let copy = Self::new(device, cast.dtype, view.shape)?;
        // SAFETY: the copy is new, and has the view's shape.
        unsafe { map::run(device, cast, &[view], &[], copy.view()) };
        Ok(copy)
    }

    pub fn view(&self) -> View<'_> {
        let (start, dtype) = (self.buffer.start(), self.buffer.dtype());
        View { start, dtype, shape: &self.shape, strides: &self.strides }
    }
}
