//! State that a graph captures, and is not passed.

use std::sync::Arc;

use parking_lot::Mutex;
use registry_core::DType;

use crate::storage::Storage;

/// The place where a tensor's current values are. Its owner and the graphs that have captured it all
/// go through this, so each sees what the others wrote.
pub(crate) struct Variable {
    pub dtype: DType,
    /// The tensor fills it.
    pub storage: Mutex<Arc<Storage>>,
}

impl Variable {
    pub fn new(storage: Arc<Storage>) -> Arc<Self> {
        Arc::new(Self { dtype: storage.buffer.dtype(), storage: Mutex::new(storage) })
    }

    /// The values that it has now, which later updates leave alone.
    pub fn snapshot(&self) -> Arc<Storage> {
        Arc::clone(&self.storage.lock())
    }
}
