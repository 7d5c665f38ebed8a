//! Device memory, and transfers of whole buffers.

use std::sync::Arc;

use pjrt_sys as sys;
use registry_core::DType;

use super::event::Event;
use super::{Client, Code, Device, Error};

/// Up to this size the library may stage an upload, so that the caller needn't wait for it.
const MOST_STAGED_BYTES: usize = 1 << 20;

/// An immutable array of one axis. Work that uses it keeps its memory alive.
pub struct Buffer {
    pub(super) client: Arc<Client>,
    pub(super) raw: *mut sys::PJRT_Buffer,
}

// SAFETY: PJRT's buffers are thread-safe.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

fn element_type(dtype: DType) -> Option<sys::PJRT_Buffer_Type> {
    Some(match dtype {
        DType::F32 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_F32,
        DType::F16 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_F16,
        DType::BF16 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_BF16,
        DType::F64 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_F64,
        DType::I32 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_S32,
        DType::I64 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_S64,
        DType::U32 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_U32,
        DType::U8 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_U8,
        DType::Bool => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_PRED,
        _ => return None,
    })
}

impl Device {
    /// A buffer that holds a copy of `data`.
    pub fn upload(&self, dtype: DType, data: &[u8]) -> Result<Buffer, Error> {
        let (api, entry) = (self.client.api, "PJRT_Client_BufferFromHostBuffer");
        // XLA aborts the process on the `INVALID` type, so it is never a default.
        let type_ = element_type(dtype).ok_or_else(|| Error {
            entry,
            code: Code::UNIMPLEMENTED,
            message: format!("no buffer type holds {dtype}"),
        })?;
        let staged = data.len() <= MOST_STAGED_BYTES;
        let host_buffer_semantics = if staged {
            sys::PJRT_HostBufferSemantics_PJRT_HostBufferSemantics_kImmutableOnlyDuringCall
        } else {
            sys::PJRT_HostBufferSemantics_PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes
        };
        let dims = [(data.len() / dtype.size()) as i64];
        // SAFETY: `data` is borrowed until the library is done with it, which is awaited below.
        let made = unsafe {
            call!(
                api,
                PJRT_Client_BufferFromHostBuffer,
                PJRT_Client_BufferFromHostBuffer_Args {
                    client: self.client.raw,
                    data: data.as_ptr().cast(),
                    type_,
                    dims: dims.as_ptr(),
                    num_dims: 1,
                    host_buffer_semantics,
                    device: self.raw,
                }
            )
        }?;
        let copied = Event { api, entry, raw: made.done_with_host_buffer };
        let buffer = Error::non_null(entry, made.buffer)
            .map(|raw| Buffer { client: self.client.clone(), raw });
        if !staged {
            copied.wait()?;
        }
        buffer
    }
}

impl Buffer {
    /// Copies the whole buffer to `into`, which has its size. `started` is called once the copy is
    /// queued; from then on, work that donates the buffer can't change the result.
    pub fn download(&self, into: &mut [u8], started: impl FnOnce()) -> Result<(), Error> {
        let api = self.client.api;
        // SAFETY: `into` is borrowed until the copy has ended, which is awaited below.
        let copy = unsafe {
            call!(
                api,
                PJRT_Buffer_ToHostBuffer,
                PJRT_Buffer_ToHostBuffer_Args {
                    src: self.raw,
                    dst: into.as_mut_ptr().cast(),
                    dst_size: into.len(),
                }
            )
        }?;
        started();
        Event { api, entry: "PJRT_Buffer_ToHostBuffer", raw: copy.event }.wait()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let (api, buffer) = (self.client.api, self.raw);
        // SAFETY: the handle is ours, even if its memory was donated. If this fails, it only leaks.
        drop(unsafe { call!(api, PJRT_Buffer_Destroy, PJRT_Buffer_Destroy_Args { buffer }) });
    }
}
