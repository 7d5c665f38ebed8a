//! A program, and what is remembered between its runs.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use registry_core::{DType, DeviceError};

use super::PjrtDevice;
use super::compiler::Compiled;
use crate::api::Buffer;
use crate::hlo::Program;

/// An op or a graph, which is compiled when it first runs.
pub struct Kernel {
    pub(super) program: Program,
    /// Weak, so that the cache's bound holds however many kernels the host keeps.
    executable: Mutex<Weak<Compiled>>,
    /// Keeps an executable that was costly to make from being evicted.
    _pin: Option<Arc<Compiled>>,
    /// The words of the last run, which the next often repeats.
    words: Mutex<Option<(Vec<u8>, Arc<Buffer>)>>,
}

impl Kernel {
    pub(super) fn new(program: Program) -> Self {
        Self { program, executable: Mutex::default(), _pin: None, words: Mutex::default() }
    }

    pub(super) fn pinned(self, executable: Arc<Compiled>) -> Self {
        Self { _pin: Some(executable), ..self }
    }
}

impl PjrtDevice {
    pub(super) fn executable(&self, kernel: &Kernel) -> Result<Arc<Compiled>, DeviceError> {
        let mut remembered = kernel.executable.lock();
        if let Some(compiled) = remembered.upgrade() {
            self.compiler.touch(&compiled);
            return Ok(compiled);
        }
        let compiled =
            self.compiler.get(&kernel.program).map_err(|error| self.compile_failure(error))?;
        *remembered = Arc::downgrade(&compiled);
        Ok(compiled)
    }

    /// The argument that holds the kernel's words, if it has any.
    pub(super) fn words(
        &self,
        kernel: &Kernel,
        scalars: &[u64],
    ) -> Result<Option<Arc<Buffer>>, DeviceError> {
        let words = &kernel.program.words;
        if words.is_empty() {
            return Ok(None);
        }
        let bytes: Vec<u8> =
            words.iter().flat_map(|word| word.bits(scalars).to_ne_bytes()).collect();
        let mut last = kernel.words.lock();
        if last.as_ref().is_none_or(|(uploaded, _)| *uploaded != bytes) {
            let buffer = self.upload(DType::I64, &bytes)?;
            *last = Some((bytes, buffer));
        }
        Ok(last.as_ref().map(|(_, buffer)| buffer.clone()))
    }
}
