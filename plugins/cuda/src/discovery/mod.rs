//! Finds the GPUs, or why there are none. This file asks; `entries` and `diagnosis` decide.

mod diagnosis;
mod entries;
mod machine;

use std::path::PathBuf;

use registry_core::{BackendEntry, Identity, Reason};
use registry_support::cuda_mask::Mask;
use registry_support::system::System;

pub use diagnosis::{compiler_refused, context_refused};

use crate::driver::{Cuda, Error, Gpu, LoadError};
use crate::nvml::{self, Inventory};
use machine::{Machine, Nodes};

/// The oldest driver that works, in CUDA's own numbering.
const OLDEST_CUDA: u32 = 11_000;
/// The oldest compute capability that the kernels run on.
const OLDEST_SM: u32 = 70;

/// The driver's library, as far as it could be seen.
#[derive(Clone, Debug, Default)]
struct Library {
    path: Option<PathBuf>,
    cuda_version: Option<u32>,
}

/// Why the driver shows no device.
#[derive(Clone, Debug)]
enum Failure {
    Load(LoadError),
    TooOld,
    Start(Error),
    NoDevices,
}

/// What there is to know beside the driver's own list.
#[derive(Clone, Debug, Default)]
struct Facts {
    library: Library,
    nvml: Option<Inventory>,
    mask: Option<Mask>,
    machine: Machine,
}

impl Facts {
    fn gather(library: Library, nvml: Option<Inventory>, system: &System) -> Self {
        Self { library, nvml, mask: Mask::from_environment(), machine: Machine::read(system) }
    }
}

struct Started {
    cuda: &'static Cuda,
    gpus: Vec<Result<Gpu, Error>>,
}

fn start() -> (Library, Result<Started, Failure>) {
    let cuda = match Cuda::load() {
        Ok(cuda) => cuda,
        Err(error) => return (Library::default(), Err(Failure::Load(error))),
    };
    let library = Library { path: cuda.path(), cuda_version: cuda.version() };
    if library.cuda_version.is_some_and(|version| version < OLDEST_CUDA) {
        return (library, Err(Failure::TooOld));
    }
    let started = match cuda.start() {
        Ok(0) => Err(Failure::NoDevices),
        Ok(count) => Ok(Started { cuda, gpus: (0..count).map(|at| cuda.gpu(at)).collect() }),
        Err(error) => Err(Failure::Start(error)),
    };
    (library, started)
}

/// An entry for each GPU, shown or masked, or one that says why there are none.
pub fn discover(system: &System) -> Vec<BackendEntry> {
    // NVML is asked while `cuInit`, which takes ten times as long, runs.
    let ((library, started), inventory) = std::thread::scope(|scope| {
        let asking = std::thread::Builder::new().spawn_scoped(scope, nvml::inventory);
        let started = start();
        (started, asking.map_or_else(|_| nvml::inventory(), |thread| thread.join().ok().flatten()))
    });
    let facts = Facts::gather(library, inventory, system);
    match started {
        Ok(started) => entries::of_gpus(&started.gpus, &facts),
        Err(failure) => entries::of_failure(&failure, &facts, &Nodes::try_opening(system)),
    }
}

/// Starts the driver in this process, and finds the device that a probe reported.
pub fn find(wanted: &Identity, system: &System) -> Result<(&'static Cuda, Gpu), Reason> {
    let (library, started) = start();
    let Started { cuda, gpus } = started.map_err(|failure| {
        let facts = Facts::gather(library, nvml::inventory(), system);
        diagnosis::explain(&failure, &facts, &Nodes::try_opening(system))
    })?;
    let gpu = gpus.iter().flatten().find(|gpu| is_wanted(gpu, wanted));
    let gpu =
        gpu.ok_or_else(|| diagnosis::gone(wanted, &gpus, Mask::from_environment().as_ref()))?;
    diagnosis::unusable(gpu, None).map_or(Ok((cuda, gpu.clone())), Err)
}

fn is_wanted(gpu: &Gpu, wanted: &Identity) -> bool {
    match (&wanted.uid, &wanted.pci) {
        (Some(uid), _) => gpu.uid.eq_ignore_ascii_case(uid),
        (None, Some(pci)) => gpu.pci.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(pci)),
        (None, None) => wanted.index == Some(gpu.ordinal),
    }
}

/// `12.4` for 12040.
fn cuda_release(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

impl Library {
    /// The driver's version, from a file name such as `libcuda.so.580.178.04`.
    fn version(&self) -> Option<String> {
        let version = self.path.as_ref()?.file_name()?.to_str()?.strip_prefix("libcuda.so.")?;
        // The names `libcuda.so.1` and `libcuda.so.1.1` give the version of the interface.
        let major: u32 = version.split('.').next()?.parse().ok()?;
        (major > 1).then(|| version.to_owned())
    }

    fn file(&self) -> Option<String> {
        self.path.as_ref().map(|path| path.display().to_string())
    }

    /// What messages call it.
    fn name(&self) -> String {
        self.file().unwrap_or_else(|| crate::driver::LIBRARY.into())
    }
}
