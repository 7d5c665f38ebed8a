//! What NVML knows without a context: memory, health, and the cards that CUDA doesn't show.

use std::sync::OnceLock;

use nvml_wrapper::enum_wrappers::device::{
    Clock, ComputeMode, EccCounter, MemoryError, PcieUtilCounter, TemperatureSensor,
};
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::{Device, Nvml};
use registry_core::ext::Metrics;
use registry_core::{DeviceError, Identity};
use registry_support::system::windows;

/// Everything that NVML lists.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub driver_version: Option<String>,
    /// Whole cards, and the slices of those that are split.
    pub cards: Vec<Card>,
    /// What NVML said of each card that has stopped answering.
    pub lost: Vec<String>,
}

/// A card, or a MIG slice of one.
#[derive(Clone, Debug, Default)]
pub struct Card {
    pub uid: String,
    pub name: Option<String>,
    pub pci: Option<String>,
    pub device_id: Option<u32>,
    pub sm: Option<u32>,
    pub mem_total: Option<u64>,
    pub mem_free: Option<u64>,
    pub warnings: Vec<String>,
    /// The process that holds it in exclusive mode.
    pub holder: Option<u32>,
    pub mig: Mig,
}

/// A card's part in MIG.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Mig {
    #[default]
    Off,
    /// MIG is on, and there is no slice.
    Empty,
    /// It is a slice of the card with this UUID.
    SliceOf(String),
}

/// Starts NVML for good. A failure is not remembered.
fn library() -> Result<&'static Nvml, NvmlError> {
    static STARTED: OnceLock<Nvml> = OnceLock::new();
    match STARTED.get() {
        Some(nvml) => Ok(nvml),
        None => start().map(|nvml| STARTED.get_or_init(|| nvml)),
    }
}

fn start() -> Result<Nvml, NvmlError> {
    if !cfg!(windows) {
        return Nvml::init();
    }
    // Given a bare name, Windows would also take a file from the working directory. Older drivers
    // keep the library with their programs.
    let older = windows::program_files().map(|root| root.join("NVIDIA Corporation").join("NVSMI"));
    let folders = windows::system_folder().into_iter().chain(older);
    let file = windows::find_library("nvml.dll", folders).ok_or(NvmlError::LibraryNotFound)?;
    Nvml::builder().lib_path(file.as_os_str()).init()
}

/// Lists the cards, if NVML is there and works.
pub fn inventory() -> Option<Inventory> {
    let nvml = library().inspect_err(|error| log::debug!("no NVML: {error}")).ok()?;
    let driver_version = nvml.sys_driver_version().ok();
    let mut inventory = Inventory { driver_version, ..Inventory::default() };
    for index in 0..nvml.device_count().ok()? {
        match nvml.device_by_index(index).and_then(|device| cards_of(nvml, &device)) {
            Ok(cards) => inventory.cards.extend(cards),
            // The card was given to another container or job.
            Err(NvmlError::NoPermission) => {}
            Err(error) => inventory.lost.push(format!("NVML's card {index}: {error}")),
        }
    }
    Some(inventory)
}

fn cards_of(nvml: &Nvml, device: &Device<'_>) -> Result<Vec<Card>, NvmlError> {
    let pci = device.pci_info().ok();
    let capability = device.cuda_compute_capability().ok();
    let card = Card {
        pci: pci.as_ref().map(|at| format!("{:04x}:{:02x}:{:02x}.0", at.domain, at.bus, at.device)),
        device_id: pci.map(|pci| pci.pci_device_id >> 16),
        sm: capability.and_then(|sm| u32::try_from(sm.major * 10 + sm.minor).ok()),
        warnings: warnings(nvml, device),
        ..Card::default()
    };
    let card = identified(device, card)?;
    if !device.mig_mode().is_ok_and(|mode| mode.current == 1) {
        return Ok(vec![Card { holder: holder(nvml, device), ..card }]);
    }
    let slice = Card { mig: Mig::SliceOf(card.uid.clone()), ..card.clone() };
    let slices: Vec<Card> = (0..device.mig_device_count().unwrap_or(0))
        .filter_map(|index| {
            identified(&device.mig_device_by_index(index).ok()?, slice.clone()).ok()
        })
        .collect();
    Ok(if slices.is_empty() { vec![Card { mig: Mig::Empty, ..card }] } else { slices })
}

/// Adds what a slice doesn't share with its card.
fn identified(device: &Device<'_>, card: Card) -> Result<Card, NvmlError> {
    let uuid = device.uuid()?.to_ascii_lowercase();
    let memory = memory(device).ok().filter(|memory| memory.total > 0);
    Ok(Card {
        uid: uuid.trim_start_matches("mig-").trim_start_matches("gpu-").to_owned(),
        name: device.name().ok(),
        mem_total: memory.as_ref().map(|memory| memory.total),
        mem_free: memory.map(|memory| memory.free.min(memory.total)),
        ..card
    })
}

struct Memory {
    total: u64,
    used: u64,
    free: u64,
}

/// Drivers before R510 have only the first version of the query, which counts the driver's own
/// reserve as used.
fn memory(device: &Device<'_>) -> Result<Memory, NvmlError> {
    let newer = match device.memory_info() {
        Ok(info) => return Ok(Memory { total: info.total, used: info.used, free: info.free }),
        Err(error) => error,
    };
    let Ok(query) = &device.nvml().lib().nvmlDeviceGetMemoryInfo else { return Err(newer) };
    // SAFETY: the record is three integers, which the call fills in for a live handle.
    let (code, info) = unsafe {
        let mut info = std::mem::zeroed();
        (query(device.handle(), &mut info), info)
    };
    nvml_try(code).map(|()| Memory { total: info.total, used: info.used, free: info.free })
}

fn warnings(nvml: &Nvml, device: &Device<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Ok(count @ 1..) = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile)
    {
        warnings.push(format!(
            "{count} uncorrected ECC errors since the driver loaded: drain and reset the card"
        ));
    }
    match remapping(nvml, device) {
        Some(Remapping { failed: true, .. }) => {
            warnings.push("a memory row could not be remapped: have the card replaced".into());
        }
        Some(Remapping { pending: true, .. }) => {
            warnings.push("memory rows are waiting to be remapped: reset the card".into());
        }
        // Cards before Ampere retire pages instead.
        None if device.are_pages_pending_retired().unwrap_or(false) => {
            warnings.push("memory pages are waiting to be retired: reset the card".into());
        }
        _ => {}
    }
    warnings
}

struct Remapping {
    pending: bool,
    failed: bool,
}

fn remapping(nvml: &Nvml, device: &Device<'_>) -> Option<Remapping> {
    let query = nvml.lib().nvmlDeviceGetRemappedRows.as_ref().ok()?;
    let (mut corrected, mut uncorrected, mut pending, mut failed) = (0, 0, 0, 0);
    // SAFETY: the handle is live, and the call writes four integers.
    let code = unsafe {
        query(device.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
    };
    (code == 0).then_some(Remapping { pending: pending != 0, failed: failed != 0 })
}

fn holder(nvml: &Nvml, device: &Device<'_>) -> Option<u32> {
    if !matches!(device.compute_mode(), Ok(ComputeMode::ExclusiveProcess)) {
        return None;
    }
    let holders: Vec<u32> =
        device.running_compute_processes().ok()?.iter().map(|process| process.pid).collect();
    // An MPS server holds the card in order to share it.
    let shares = |pid| nvml.sys_process_name(pid, 256).is_ok_and(|name| name.contains("cuda-mps"));
    let usable = holders.iter().any(|&pid| is_application(pid) || shares(pid));
    holders.first().copied().filter(|_| !usable)
}

/// A probe runs in the application or in its child.
fn is_application(pid: u32) -> bool {
    #[cfg(unix)]
    if pid == std::os::unix::process::parent_id() {
        return true;
    }
    pid == std::process::id()
}

/// Reads a device's current figures. Each PCIe counter takes NVML 20 ms.
pub fn sample(identity: &Identity) -> Result<Metrics, DeviceError> {
    let failed = |error| match error {
        NvmlError::GpuLost => DeviceError::Lost(format!("NVML: {error}")),
        _ => DeviceError::Driver(format!("NVML: {error}")),
    };
    let nvml = library().map_err(|error| {
        DeviceError::Unsupported(format!("watching a CUDA device needs NVML: {error}"))
    })?;
    let device = match (&identity.uid, &identity.pci) {
        (Some(uid), _) => nvml
            .device_by_uuid(format!("GPU-{uid}"))
            .or_else(|error| nvml.device_by_uuid(format!("MIG-{uid}")).map_err(|_| error)),
        (None, Some(pci)) => nvml.device_by_pci_bus_id(pci.as_str()),
        (None, None) => Err(NvmlError::NotFound),
    }
    .map_err(failed)?;

    let mut metrics = Metrics::default();
    match memory(&device) {
        Ok(memory) if memory.total > 0 => {
            metrics.mem_total = Some(memory.total);
            metrics.mem_used = Some(memory.used);
            metrics.mem_free = Some(memory.free);
        }
        Err(error @ NvmlError::GpuLost) => return Err(failed(error)),
        _ => {}
    }
    let clock = |clock| device.clock_info(clock).ok().map(f64::from);
    let pcie = |counter| device.pcie_throughput(counter).ok().map(|kib| u64::from(kib) * 1024);
    metrics.utilization = device.utilization_rates().ok().map(|busy| f64::from(busy.gpu) / 100.0);
    metrics.temperature_celsius = device.temperature(TemperatureSensor::Gpu).ok().map(f64::from);
    metrics.power_watts = device.power_usage().ok().map(|milli| f64::from(milli) / 1000.0);
    metrics.clock_mhz = clock(Clock::SM);
    metrics.memory_clock_mhz = clock(Clock::Memory);
    metrics.pcie_rx_bytes_per_second = pcie(PcieUtilCounter::Receive);
    metrics.pcie_tx_bytes_per_second = pcie(PcieUtilCounter::Send);
    Ok(metrics)
}
