//! The GPUs and accelerators on the PCI bus, as `doctor` reports them.

use registry_support::system::{System, pci};
use serde::Serialize;

use super::vendor;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Card {
    pub(crate) pci: String,
    pub(crate) vendor: Option<&'static str>,
    pub(crate) vendor_id: u32,
    pub(crate) device_id: u32,
    pub(crate) kernel_driver: Option<String>,
}

/// Every card, by address, apart from those set aside for virtual machines.
pub(crate) fn cards(system: &System) -> Vec<Card> {
    let card = |pci::Device { address, vendor_id, device_id, kernel_driver, .. }| Card {
        pci: address,
        vendor: vendor::name(vendor_id),
        vendor_id,
        device_id,
        kernel_driver,
    };
    let devices = system.pci_devices().into_iter();
    devices.filter(|device| device.computes() && !device.is_passed_through()).map(card).collect()
}
