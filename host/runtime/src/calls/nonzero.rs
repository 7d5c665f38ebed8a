//! Finding the elements that aren't zero. The result's shape depends on data, so this is no op.

use registry_core::DType;
use registry_ir::Layout;

use crate::attrs::Attrs;
use crate::tensor::Tensor;
use crate::{Error, Result};

impl Tensor {
    /// The coordinates of the elements that aren't zero, in row-major order, as `i32 [rank, count]`.
    ///
    /// It waits for the count, so a graph can't record it. The coordinates stay on the device.
    ///
    /// ```
    /// # let device = registry_host::Registry::new().open("cpu")?;
    /// let x = device.upload(&[0.0f32, 5.0, 7.0, 0.0], [2, 2])?;
    /// assert_eq!(x.nonzero()?.to_vec::<i32>()?, [0, 1, 1, 0]);
    /// # Ok::<(), registry_host::Error>(())
    /// ```
    pub fn nonzero(&self) -> Result<Self> {
        let (device, rank, len) = (self.device(), self.shape().len(), self.len());
        if i32::try_from(len).is_err() {
            return Err(Error::shape(
                "nonzero",
                format!("positions among {len} elements don't fit i32"),
            ));
        }
        let flags = self.cast(DType::Bool)?.reshape([len])?;
        let so_far = flags.apply("cumsum", &[], &Attrs::new())?;
        let count =
            if len == 0 { 0 } else { so_far.slice(0, len - 1..len)?.item::<u32>()? as usize };
        if count == 0 || rank == 0 {
            return device.zeros(DType::I32, [rank, count]);
        }
        // Each position goes to the slot that its running count names, and those of zeros to slot 0.
        let slots = so_far.map("where(b, a, 0)", &[&flags])?;
        let positions = device.run("arange", &[], &Attrs::new().with("stop", len))?;
        let found = device.zeros(DType::I32, [count + 1])?;
        let found = found.apply("scatter", &[&slots, &positions[0]], &Attrs::new())?;

        let Layout { shape, strides, .. } = Layout::contiguous(self.shape());
        let column = |items: Vec<i32>| device.upload(&items, [rank, 1]);
        let strides = column(strides.iter().map(|&stride| stride as i32).collect())?;
        let extents = column(shape.iter().map(|&extent| extent as i32).collect())?;
        found.slice(0, 1..count + 1)?.map("a / b % c", &[&strides, &extents])
    }
}
