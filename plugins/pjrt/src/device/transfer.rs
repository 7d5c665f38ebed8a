//! Ranged writes and reads, on top of PJRT's transfers of whole buffers.

use std::sync::Arc;

use registry_core::{DType, DeviceError};

use super::{Launch, PjrtDevice, Slot};
use crate::api::Buffer;
use crate::hlo::{Port, Program};

/// Up to this size, moving a whole buffer is quicker than compiling a program to avoid it.
const SMALL_BYTES: usize = 1 << 20;

impl PjrtDevice {
    pub(super) fn upload(&self, dtype: DType, data: &[u8]) -> Result<Arc<Buffer>, DeviceError> {
        self.device
            .upload(dtype, data)
            .map(Arc::new)
            .map_err(|error| self.failure(&error, data.len()))
    }

    /// Gives a slot that was never written a buffer of zeros.
    pub(super) fn fill_if_unwritten(&self, slot: &Slot) -> Result<(), DeviceError> {
        if slot.get().is_some() {
            return Ok(());
        }
        let zeros = Slot::temporary(slot.dtype, slot.len);
        if slot.bytes() <= SMALL_BYTES {
            zeros.set(self.upload(slot.dtype, &vec![0; slot.bytes()])?);
        } else {
            self.run(&Launch::new(Program::zeros(slot.dtype, slot.len)), &[], |_| &zeros)?;
        }
        // Another thread may have written it meanwhile.
        let _queue = self.queue.lock();
        if let (None, Some(zeros)) = (slot.get(), zeros.get()) {
            slot.set(zeros);
        }
        Ok(())
    }

    pub(super) fn write_range(
        &self,
        slot: &Slot,
        offset: usize,
        data: &[u8],
    ) -> Result<(), DeviceError> {
        if data.is_empty() {
            return Ok(());
        }
        let uploaded = self.upload(slot.dtype, data)?;
        if data.len() == slot.bytes() {
            let _queue = self.queue.lock();
            slot.set(uploaded);
            return Ok(());
        }
        let size = slot.dtype.size();
        let part = Slot::temporary(slot.dtype, data.len() / size);
        part.set(uploaded);
        self.copy(Program::insert(slot.dtype, slot.len, part.len), offset / size, &part, slot)
    }

    pub(super) fn read_range(
        &self,
        slot: &Slot,
        offset: usize,
        into: &mut [u8],
    ) -> Result<(), DeviceError> {
        if into.is_empty() || into.len() == slot.bytes() || slot.get().is_none() {
            return self.read_whole(slot, into);
        }
        if slot.bytes() <= SMALL_BYTES {
            let mut whole = vec![0; slot.bytes()];
            self.read_whole(slot, &mut whole)?;
            into.copy_from_slice(&whole[offset..offset + into.len()]);
            return Ok(());
        }
        let size = slot.dtype.size();
        let part = Slot::temporary(slot.dtype, into.len() / size);
        self.copy(Program::extract(slot.dtype, slot.len, part.len), offset / size, slot, &part)?;
        self.read_whole(&part, into)
    }

    fn read_whole(&self, slot: &Slot, into: &mut [u8]) -> Result<(), DeviceError> {
        // The lock keeps the buffer from being donated before the copy is queued.
        let queue = self.queue.lock();
        match slot.get().filter(|_| !into.is_empty()) {
            Some(buffer) => buffer
                .download(into, || drop(queue))
                .map_err(|error| self.failure(&error, slot.bytes())),
            None => {
                into.fill(0);
                Ok(())
            }
        }
    }

    pub(super) fn copy(
        &self,
        program: Program,
        start: usize,
        from: &Slot,
        to: &Slot,
    ) -> Result<(), DeviceError> {
        self.run(&Launch::new(program), &[start as u64], |port| match port {
            Port::Input(_) => from,
            Port::Output(_) => to,
        })
    }
}
