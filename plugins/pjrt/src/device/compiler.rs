//! Compiles modules, into a bounded cache that is keyed by their text.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use registry_core::DeviceError;
use registry_core::sync::Mutex;
use registry_support::CompileCache;
use rustc_hash::FxBuildHasher;

use super::options::{self, Flag};
use crate::api::{Device, Error, Executable};
use crate::discovery::Family;
use crate::hlo::Program;

/// The most executables that the cache holds.
const CAPACITY: usize = 1024;

/// A module's text with its hash, so that a launch need not hash the text again.
#[derive(Clone, PartialEq, Eq)]
pub struct ModuleKey {
    hash: u64,
    text: Arc<str>,
}

impl ModuleKey {
    pub fn of(program: &Program) -> Self {
        Self { hash: FxBuildHasher.hash_one(&program.text), text: program.text.clone() }
    }
}

impl Hash for ModuleKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

pub struct Compiler {
    device: Device,
    /// The GPU to compile for, or -1 for the library's choice.
    ordinal: i64,
    /// The flags that the library hasn't refused.
    flags: Mutex<Vec<Flag>>,
    cache: CompileCache<ModuleKey, Arc<Executable>>,
    compiled: AtomicU64,
}

impl Compiler {
    pub fn new(device: Device, family: Family, hardware_id: Option<i32>) -> Self {
        let xla_flags = std::env::var("XLA_FLAGS").unwrap_or_default();
        Self {
            device,
            ordinal: hardware_id.filter(|_| family.is_gpu()).map_or(-1, i64::from),
            flags: Mutex::new(options::flags(family, &xla_flags)),
            cache: CompileCache::new(CAPACITY),
            compiled: AtomicU64::new(0),
        }
    }

    /// How many modules have been compiled.
    pub fn compiled(&self) -> u64 {
        self.compiled.load(Relaxed)
    }

    /// The executable of `program`, whose key is `key`. `explain` gives a failure its type.
    pub fn get(
        &self,
        key: &ModuleKey,
        program: &Program,
        explain: impl FnOnce(Error) -> DeviceError,
    ) -> Result<Arc<Executable>, DeviceError> {
        self.cache.get_or_compile(key, || {
            let started = Instant::now();
            let executable = self.compile(program).map_err(explain)?;
            let (bytes, took) = (program.text.len(), started.elapsed());
            log::debug!("compiled {bytes} bytes of StableHLO in {took:.0?}");
            self.compiled.fetch_add(1, Relaxed);
            Ok(Arc::new(executable))
        })
    }

    fn compile(&self, program: &Program) -> Result<Executable, Error> {
        log::trace!("compiling\n{}", program.text);
        let mut flags = self.flags.lock().clone();
        flags.retain(|flag| !(flag.skips_tuning && program.wants_tuning));
        loop {
            let options = options::encode(self.ordinal, &flags);
            // SAFETY: a program counts the results of its own text.
            let compiled =
                unsafe { self.device.compile(&program.text, program.result_count(), &options) };
            let Err(error) = &compiled else { return compiled };

            if let Some(refused) = flags.iter().position(|flag| error.message.contains(flag.name)) {
                let refused = flags.remove(refused).name;
                log::info!("compiling without {refused}: {error}");
                self.flags.lock().retain(|flag| flag.name != refused);
            } else if let Some(untuned) = flags.iter().position(|flag| flag.skips_tuning) {
                // Some ops have no default algorithm, and compile only by a search.
                log::debug!("compiling again with autotuning: {error}");
                flags.remove(untuned);
            } else {
                return compiled;
            }
        }
    }
}
