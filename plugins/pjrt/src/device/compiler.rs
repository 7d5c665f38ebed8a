//! Compiles modules, into a bounded cache that is keyed by their text.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::options::{self, Flag};
use crate::api::{Device, Error, Executable};
use crate::discovery::Family;
use crate::hlo::Program;

/// The most executables that the cache holds.
const CAPACITY: usize = 1024;

/// An executable, and when it last ran.
pub struct Compiled {
    pub executable: Executable,
    last_used: AtomicU64,
}

pub struct Compiler {
    device: Device,
    /// The GPU to compile for, or -1 for the library's choice.
    ordinal: i64,
    /// The flags that the library hasn't refused.
    flags: Mutex<Vec<Flag>>,
    cache: Mutex<HashMap<Arc<str>, Arc<Compiled>>>,
    clock: AtomicU64,
    compiled: AtomicU64,
}

impl Compiler {
    pub fn new(device: Device, family: Family, hardware_id: Option<i32>) -> Self {
        let xla_flags = std::env::var("XLA_FLAGS").unwrap_or_default();
        Self {
            device,
            ordinal: hardware_id.filter(|_| family.is_gpu()).map_or(-1, i64::from),
            flags: Mutex::new(options::flags(family, &xla_flags)),
            cache: Mutex::default(),
            clock: AtomicU64::new(0),
            compiled: AtomicU64::new(0),
        }
    }

    /// How many modules have been compiled.
    pub fn compiled(&self) -> u64 {
        self.compiled.load(Relaxed)
    }

    /// Moves an executable to the back of the line for eviction.
    pub fn touch(&self, compiled: &Compiled) {
        compiled.last_used.store(self.clock.fetch_add(1, Relaxed), Relaxed);
    }

    /// The executable of `program`. No lock is held while it compiles.
    pub fn get(&self, program: &Program) -> Result<Arc<Compiled>, Error> {
        if let Some(compiled) = self.cache.lock().get(&program.text) {
            self.touch(compiled);
            return Ok(compiled.clone());
        }
        let started = Instant::now();
        let executable = self.compile(program)?;
        log::debug!(
            "compiled {} bytes of StableHLO in {:.0?}",
            program.text.len(),
            started.elapsed()
        );
        self.compiled.fetch_add(1, Relaxed);
        let compiled = Arc::new(Compiled { executable, last_used: AtomicU64::new(0) });
        self.touch(&compiled);

        let mut cache = self.cache.lock();
        if cache.len() >= CAPACITY {
            let oldest = cache.iter().min_by_key(|(_, compiled)| compiled.last_used.load(Relaxed));
            if let Some(text) = oldest.map(|(text, _)| text.clone()) {
                cache.remove(&text);
            }
        }
        Ok(cache.entry(program.text.clone()).or_insert(compiled).clone())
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
