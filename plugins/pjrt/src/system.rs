//! What the backend needs from the operating system.

use registry_support::system::{System, pci};

/// Bytes of physical memory.
#[cfg(unix)]
pub fn physical_memory() -> Option<u64> {
    // SAFETY: `sysconf` has no preconditions.
    let figure = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    figure(libc::_SC_PHYS_PAGES)?.checked_mul(figure(libc::_SC_PAGESIZE)?)
}

/// Bytes of physical memory.
#[cfg(not(unix))]
pub fn physical_memory() -> Option<u64> {
    None
}

/// Whether the PCI bus shows a TPU.
pub fn has_tpu(system: &System) -> bool {
    // Google's network and disk controllers have the same vendor, so the model matters.
    const MODELS: [u32; 9] = [0x27, 0x56, 0x5e, 0x62, 0x63, 0x6f, 0x76, 0x7c, 0x83];
    let mut devices = system.pci_devices_of(pci::GOOGLE).into_iter();
    devices.any(|device| MODELS.contains(&device.device_id))
}
