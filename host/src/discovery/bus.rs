//! The GPUs and accelerators on the PCI bus, as Linux shows them. Other systems show none.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::vendor;

/// Vendors whose display controllers compute. The others' drive a server's or a guest's console.
const GPU_VENDORS: [u32; 3] = [0x1002, 0x10de, 0x8086];

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Card {
    pub(crate) pci: String,
    pub(crate) vendor: Option<&'static str>,
    pub(crate) vendor_id: u32,
    pub(crate) device_id: u32,
    pub(crate) kernel_driver: Option<String>,
}

/// Every card, by address, apart from those set aside for virtual machines.
pub(crate) fn cards() -> Vec<Card> {
    let root = std::env::var_os("REGISTRY_HOST_SYSROOT").filter(|root| !root.is_empty());
    let root = root.map_or("/".into(), PathBuf::from);
    let devices = fs::read_dir(root.join("sys/bus/pci/devices")).into_iter().flatten().flatten();
    let mut cards: Vec<_> = devices.filter_map(|device| card(&device.path())).collect();
    cards.sort_by(|a, b| a.pci.cmp(&b.pci));
    cards
}

fn card(folder: &Path) -> Option<Card> {
    let number = |name| {
        let text = fs::read_to_string(folder.join(name)).ok()?;
        u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
    };
    let name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    let vendor_id = number("vendor")?;
    let computes = match number("class")? >> 8 {
        // 3D controllers and processing accelerators, then the other display controllers.
        0x0302 | 0x1200 => true,
        0x0300 | 0x0380 => GPU_VENDORS.contains(&vendor_id),
        _ => false,
    };
    let kernel_driver = fs::read_link(folder.join("driver")).ok().and_then(|to| name(&to));
    if !computes || matches!(kernel_driver.as_deref(), Some("vfio-pci" | "pci-stub")) {
        return None;
    }
    let (pci, device_id) = (name(folder)?, number("device")?);
    Some(Card { pci, vendor: vendor::name(vendor_id), vendor_id, device_id, kernel_driver })
}
