//! How to open a device.

/// The options of opening a device.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OpenOptions {
    pub(crate) memory_limit: Option<u64>,
    pub(crate) threads: Option<usize>,
    pub(crate) isolate: bool,
}

impl OpenOptions {
    /// No memory limit, every core, and the application's own process.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most bytes of tensors to hold on the device.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// How many threads a backend that computes on the host may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Whether the device lives in a worker process, where a crash becomes an error.
    pub fn isolate(mut self, isolate: bool) -> Self {
        self.isolate = isolate;
        self
    }
}
