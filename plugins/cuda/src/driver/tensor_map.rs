//! Tensor maps, which tell Hopper's copy engine where a tensor is and how to cut it into tiles.

use std::ffi::c_int;

use registry_core::{DType, DeviceError};
use registry_shaders::TensorMap;

use super::Current;

/// The engine only moves bits, so this serves every 16-bit type.
const DATA_TYPE_UINT16: c_int = 1;
const DATA_TYPE_TFLOAT32: c_int = 11;
const INTERLEAVE_NONE: c_int = 0;
const SWIZZLE_128B: c_int = 3;
const L2_PROMOTION_128B: c_int = 2;
/// What lies past an edge is read as zeros.
const OOB_FILL_NONE: c_int = 0;
const RANK: usize = 4;

/// `CUtensorMap`.
#[repr(C, align(128))]
pub struct EncodedMap(pub [u64; 16]);

impl Current<'_> {
    /// The map of the tensor at `address`. This runs on the host alone.
    pub fn tensor_map(&self, address: u64, layout: &TensorMap) -> Result<EncodedMap, DeviceError> {
        let table = self.queue.cuda.tensor_maps.as_ref().ok_or_else(|| {
            DeviceError::Unsupported("tensor maps need a driver for CUDA 12.0 or later".into())
        })?;
        let (mut map, steps) = (EncodedMap([0; 16]), [1; RANK]);
        // SAFETY: it writes one aligned map, and each array is as long as the rank asks.
        let code = unsafe {
            (table.encode_tiled)(
                map.0.as_mut_ptr().cast(),
                if layout.dtype == DType::F32 { DATA_TYPE_TFLOAT32 } else { DATA_TYPE_UINT16 },
                RANK as u32,
                address,
                layout.extents.as_ptr(),
                layout.strides.as_ptr(),
                layout.tile.as_ptr(),
                steps.as_ptr(),
                INTERLEAVE_NONE,
                SWIZZLE_128B,
                L2_PROMOTION_128B,
                OOB_FILL_NONE,
            )
        };
        self.queue.check("cuTensorMapEncodeTiled", code).map(|()| map)
    }
}
