//! Buffers as the host sees them, and the count of their bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use registry_core::sync::Mutex;
use registry_core::{DType, DeviceError};

use crate::api::Buffer;

/// A place for a flat PJRT buffer. It takes no device memory until it is written.
pub struct Slot {
    pub(super) dtype: DType,
    pub(super) len: usize,
    contents: Mutex<Option<Arc<Buffer>>>,
    /// `None` for the backend's own short-lived slots.
    budget: Option<Arc<Budget>>,
}

impl Slot {
    /// A slot that doesn't count against the memory limit.
    pub(super) fn temporary(dtype: DType, len: usize) -> Self {
        Self { dtype, len, contents: Mutex::new(None), budget: None }
    }

    pub(super) fn bytes(&self) -> usize {
        self.len * self.dtype.size()
    }

    pub(super) fn get(&self) -> Option<Arc<Buffer>> {
        self.contents.lock().clone()
    }

    pub(super) fn set(&self, buffer: Arc<Buffer>) {
        *self.contents.lock() = Some(buffer);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(budget) = &self.budget {
            budget.used.fetch_sub(self.bytes() as u64, Relaxed);
        }
    }
}

/// Counts the bytes of live slots, so that one which can't fit is refused as it is made.
pub struct Budget {
    limit: Option<u64>,
    used: AtomicU64,
    peak: AtomicU64,
}

impl Budget {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, used: AtomicU64::new(0), peak: AtomicU64::new(0) }
    }

    pub fn slot(self: &Arc<Self>, dtype: DType, len: usize) -> Result<Slot, DeviceError> {
        let requested = (len as u64).saturating_mul(dtype.size() as u64);
        let limit = self.limit.unwrap_or(isize::MAX as u64);
        let add = |used: u64| used.checked_add(requested).filter(|&total| total <= limit);
        let before = (self.used.fetch_update(Relaxed, Relaxed, add))
            .map_err(|_| DeviceError::OutOfMemory { requested, free: self.free() })?;
        self.peak.fetch_max(before + requested, Relaxed);
        Ok(Slot { dtype, len, contents: Mutex::new(None), budget: Some(self.clone()) })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    fn free(&self) -> Option<u64> {
        self.limit.map(|limit| limit.saturating_sub(self.used()))
    }
}
