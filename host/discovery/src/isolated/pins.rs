//! The worker's pinning of shared memory, which saves a backend its own staging copy.

use registry_core::loader::DeviceHandle;

use super::shared_memory::{SLOT_BYTES, SLOTS, SharedMemory};

/// Pinning a slot takes milliseconds and commits all of it, which a short piece wouldn't repay.
const WORTH_PINNING: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Pins {
    /// For each slot that has been tried, what keeps it pinned.
    tried: [Option<Option<Box<dyn Send>>>; SLOTS],
}

impl Pins {
    /// Pins a slot that is about to carry `bytes`, if that is worthwhile and the device can.
    ///
    /// # Safety
    ///
    /// `self` is dropped before `memory` is, and before the slot's pages are released.
    pub unsafe fn prepare(
        &mut self,
        device: &DeviceHandle,
        memory: &SharedMemory,
        slot: usize,
        bytes: usize,
    ) {
        if bytes < WORTH_PINNING {
            return;
        }
        self.tried[slot].get_or_insert_with(|| {
            // SAFETY: a slot is whole pages, and the caller keeps them.
            let pinned = unsafe { device.pin(memory.address(slot), SLOT_BYTES) };
            pinned.inspect_err(|why| log::debug!(target: crate::LOG_TARGET, "shared memory stays unpinned: {why}")).ok()
        });
    }
}
