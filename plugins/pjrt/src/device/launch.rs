//! A program, and what is remembered between its runs.

use std::sync::Arc;

use registry_core::sync::Mutex;
use registry_core::{DType, DeviceError};

use super::PjrtDevice;
use super::compiler::ModuleKey;
use crate::api::{Buffer, Executable};
use crate::hlo::Program;

/// An op or a segment of a graph, which is compiled when it first runs.
pub struct Launch {
    pub(super) program: Program,
    key: ModuleKey,
    /// An executable that was costly to make. Any other is looked up at each run, so that the
    /// cache's bound holds however many kernels the host keeps.
    pinned: Option<Arc<Executable>>,
    /// The words of the last run, which the next often repeats.
    words: Mutex<Option<(Vec<u8>, Arc<Buffer>)>>,
}

impl Launch {
    pub(super) fn new(program: Program) -> Self {
        Self { key: ModuleKey::of(&program), program, pinned: None, words: Mutex::default() }
    }

    pub(super) fn pinned(self, executable: Arc<Executable>) -> Self {
        Self { pinned: Some(executable), ..self }
    }
}

impl PjrtDevice {
    pub(super) fn executable(&self, launch: &Launch) -> Result<Arc<Executable>, DeviceError> {
        match &launch.pinned {
            Some(executable) => Ok(executable.clone()),
            None => {
                self.compiler.get(&launch.key, &launch.program, |error| self.compile_failure(error))
            }
        }
    }

    /// The argument that holds the program's words, if it has any.
    pub(super) fn words(
        &self,
        launch: &Launch,
        scalars: &[u64],
    ) -> Result<Option<Arc<Buffer>>, DeviceError> {
        let words = &launch.program.words;
        if words.is_empty() {
            return Ok(None);
        }
        let bytes: Vec<u8> =
            words.iter().flat_map(|word| word.bits(scalars).to_ne_bytes()).collect();
        let mut last = launch.words.lock();
        if last.as_ref().is_none_or(|(uploaded, _)| *uploaded != bytes) {
            let buffer = self.upload(DType::I64, &bytes)?;
            *last = Some((bytes, buffer));
        }
        Ok(last.as_ref().map(|(_, buffer)| buffer.clone()))
    }
}
