//! The GPUs on the PCI bus, and the nodes through which Vulkan drivers reach them.

use registry_support::system::{Access, System, pci};

#[derive(Clone, Debug)]
pub struct Card {
    pub bus: pci::Device,
    /// The path of its node.
    pub node: String,
    pub access: Access,
}

/// The GPUs of `vendor`, apart from those set aside for virtual machines.
pub fn cards(system: &System, vendor: u32) -> Vec<Card> {
    let card = |bus: pci::Device| {
        let node = match bus.kernel_driver.as_deref() {
            Some("nvidia") => "/dev/nvidiactl".to_owned(),
            _ => system.render_node(&bus).unwrap_or_else(|| "/dev/dri/renderD*".to_owned()),
        };
        Card { access: system.access(&node), node, bus }
    };
    let devices = system.pci_devices_of(vendor).into_iter();
    devices.filter(|device| device.is_gpu() && !device.is_passed_through()).map(card).collect()
}
