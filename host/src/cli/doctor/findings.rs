//! What `doctor` learns, and which of it is a problem.

use std::collections::BTreeMap;
use std::path::PathBuf;

use registry_discovery::Proof;
use registry_discovery::bus::Card;
use registry_discovery::faults::is_fault;
use registry_discovery::select::is_accelerator;
use serde::Serialize;

use crate::{BackendEntry, Execution, Registry, Report};

/// The variables that change what is found, by how their names begin. No others are shown, as the
/// report is meant to be pasted in public.
const VARIABLES: [&str; 19] = [
    "CONDA_PREFIX",
    "CUDA_DEVICE_ORDER",
    "CUDA_VISIBLE_DEVICES",
    "DYLD_LIBRARY_PATH",
    "HIP_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NVIDIA_DRIVER_CAPABILITIES",
    "NVIDIA_VISIBLE_DEVICES",
    "PJRT_NAMES_AND_LIBRARY_PATHS",
    "REGISTRY_HOST_",
    "ROCR_VISIBLE_DEVICES",
    "VIRTUAL_ENV",
    "VK_ADD_DRIVER_FILES",
    "VK_DRIVER_FILES",
    "VK_ICD_FILENAMES",
    "VK_LOADER_",
    "WGPU_ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER",
    "XLA_FLAGS",
];

#[derive(Serialize)]
pub(super) struct Findings {
    pub(super) ok: bool,
    pub(super) problems: Vec<String>,
    pub(super) version: &'static str,
    pub(super) abi: u32,
    pub(super) system: String,
    pub(super) directories: Vec<Directory>,
    pub(super) backends: Vec<Backend>,
    pub(super) variables: BTreeMap<String, String>,
    pub(super) proofs: Vec<Proved>,
    /// Cards on the bus that no ready route leads to.
    pub(super) unreached: Vec<Card>,
    pub(super) report: Report,
}

#[derive(Serialize)]
pub(super) struct Directory {
    pub(super) path: String,
    pub(super) exists: bool,
}

#[derive(Serialize)]
pub(super) struct Backend {
    pub(super) kind: String,
    pub(super) version: String,
    /// `None` if it is linked in.
    pub(super) plugin: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Proved {
    pub(super) id: String,
    #[serde(flatten)]
    pub(super) proof: Proof,
}

impl Findings {
    /// Proves `routes`. With `whole_machine`, broken drivers and unusable GPUs are problems too.
    pub(super) fn gather(
        registry: &Registry,
        report: Report,
        routes: &[BackendEntry],
        whole_machine: bool,
    ) -> Self {
        let snapshot = registry.snapshot();
        let catalog = snapshot.catalog();
        // One at a time, so that no route's time includes waiting for another's.
        let prove = |entry: &BackendEntry| {
            let proof = snapshot.prove(entry)?;
            Some(Proved { id: entry.id.clone(), proof })
        };
        let proofs: Vec<_> = routes.iter().filter_map(prove).collect();
        let mut unreached = snapshot.cards();
        unreached.retain(|card| !report.entries.iter().any(|entry| reaches(entry, card)));

        let mut problems: Vec<_> = proofs.iter().filter_map(Proved::problem).collect();
        if whole_machine {
            problems.extend(machine_problems(&report.entries, &unreached));
        }
        let directory =
            |path: &PathBuf| Directory { path: path.display().to_string(), exists: path.is_dir() };
        let backends = catalog.backends.iter().map(|backend| Backend {
            kind: backend.metadata.kind.clone(),
            version: backend.metadata.version.clone(),
            plugin: backend.origin.file(),
        });
        Self {
            ok: problems.is_empty(),
            problems,
            version: env!("CARGO_PKG_VERSION"),
            abi: registry_core::ABI_VERSION,
            system: system(),
            directories: catalog.directories.iter().map(directory).collect(),
            backends: backends.collect(),
            variables: variables(),
            proofs,
            unreached,
            report,
        }
    }
}

impl Proved {
    fn problem(&self) -> Option<String> {
        match &self.proof {
            Proof::Passed { .. } | Proof::Skipped { .. } => None,
            Proof::Failed { message } => Some(format!("{}: {message}", self.id)),
            Proof::Broken { reason } => Some(format!("{}: {reason}", self.id)),
        }
    }
}

fn reaches(entry: &BackendEntry, card: &Card) -> bool {
    let same = match &entry.pci {
        Some(pci) => *pci == card.pci,
        None => is_accelerator(entry) && entry.vendor_id == Some(card.vendor_id),
    };
    same && entry.is_ready()
}

fn machine_problems(entries: &[BackendEntry], unreached: &[Card]) -> Vec<String> {
    let broken = |entry: &BackendEntry| {
        entry.reason().filter(|reason| is_fault(reason)).map(|it| format!("{}: {it}", entry.id))
    };
    let mut problems: Vec<_> = entries.iter().filter_map(broken).collect();
    // A container that was given one card of eight sees the other seven on the bus.
    let mut gpus = entries.iter().filter(|entry| is_accelerator(entry));
    let any = !unreached.is_empty() || gpus.clone().next().is_some();
    if any && !gpus.any(|gpu| gpu.is_ready() && gpu.execution != Some(Execution::None)) {
        problems.push("this machine has GPUs, and none can be used".to_owned());
    }
    problems
}

fn variables() -> BTreeMap<String, String> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let all = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    all.filter(|(name, _)| VARIABLES.iter().any(|start| name.starts_with(start))).collect()
}

fn system() -> String {
    use std::env::consts::{ARCH, OS};
    match std::fs::read_to_string("/proc/sys/kernel/osrelease") {
        Ok(kernel) => format!("{OS} {} {ARCH}", kernel.trim()),
        Err(_) => format!("{OS} {ARCH}"),
    }
}
