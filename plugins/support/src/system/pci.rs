//! The devices on the PCI bus.

use std::fs;

use super::System;

/// AMD's vendor id for GPUs.
pub const AMD: u32 = 0x1002;
/// Google's vendor id.
pub const GOOGLE: u32 = 0x1ae0;
/// Intel's vendor id.
pub const INTEL: u32 = 0x8086;
/// NVIDIA's vendor id.
pub const NVIDIA: u32 = 0x10de;
/// The vendors whose display controllers compute. Those of others only drive a console.
pub const GPU_VENDORS: [u32; 3] = [NVIDIA, AMD, INTEL];

const DEVICES: &str = "/sys/bus/pci/devices";

/// A device on the bus, whether or not this process was given it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// Its address, as `0000:41:00.0`.
    pub address: String,
    /// Its vendor's id.
    pub vendor_id: u32,
    /// Its model's id.
    pub device_id: u32,
    /// Its class and subclass, such as `0x0302` for a 3D controller.
    pub class: u32,
    /// The kernel driver that is bound to it.
    pub kernel_driver: Option<String>,
}

impl Device {
    /// Whether it is a display controller, a class that includes cards with no display.
    pub fn is_gpu(&self) -> bool {
        self.class >> 8 == 0x03
    }

    /// Whether it is a GPU that computes, or a processing accelerator.
    pub fn computes(&self) -> bool {
        matches!(self.class, 0x0302 | 0x1200)
            || self.is_gpu() && GPU_VENDORS.contains(&self.vendor_id)
    }

    /// Whether it is set aside for a virtual machine.
    pub fn is_passed_through(&self) -> bool {
        matches!(self.kernel_driver.as_deref(), Some("vfio-pci" | "pci-stub"))
    }
}

impl System {
    /// Every device on the bus, by address.
    pub fn pci_devices(&self) -> Vec<Device> {
        let addresses = self.names_in(DEVICES).into_iter();
        addresses.filter_map(|address| self.pci_device(address)).collect()
    }

    /// The devices of one vendor, by address. A server has hundreds of devices, and this reads only
    /// one file of each of the others.
    pub fn pci_devices_of(&self, vendor_id: u32) -> Vec<Device> {
        let mut addresses = self.names_in(DEVICES);
        addresses.retain(|address| self.pci_number(address, "vendor") == Some(vendor_id));
        addresses.into_iter().filter_map(|address| self.pci_device(address)).collect()
    }

    /// The node under `/dev/dri` through which a card computes, if its kernel driver has made one.
    pub fn render_node(&self, card: &Device) -> Option<String> {
        let mut names = self.names_in(format!("{DEVICES}/{}/drm", card.address)).into_iter();
        names.find(|name| name.starts_with("renderD")).map(|name| format!("/dev/dri/{name}"))
    }

    fn pci_device(&self, address: String) -> Option<Device> {
        let driver = fs::read_link(self.path(format!("{DEVICES}/{address}/driver"))).ok();
        Some(Device {
            vendor_id: self.pci_number(&address, "vendor")?,
            device_id: self.pci_number(&address, "device")?,
            class: self.pci_number(&address, "class").unwrap_or(0) >> 8,
            kernel_driver: driver.and_then(|to| Some(to.file_name()?.to_str()?.to_owned())),
            address,
        })
    }

    fn pci_number(&self, address: &str, file: &str) -> Option<u32> {
        let text = self.read(format!("{DEVICES}/{address}/{file}"))?;
        u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::super::tests::machine;
    use super::*;

    #[test]
    fn a_card_is_read_and_a_console_or_a_damaged_folder_is_no_gpu_that_computes() {
        let (system, _root) = machine(&[
            ("/sys/bus/pci/devices/0000:41:00.0/vendor", "0x1002\n"),
            ("/sys/bus/pci/devices/0000:41:00.0/device", "0x744c\n"),
            ("/sys/bus/pci/devices/0000:41:00.0/class", "0x030000\n"),
            ("/sys/bus/pci/devices/0000:41:00.0/drm/card1", ""),
            ("/sys/bus/pci/devices/0000:41:00.0/drm/renderD129", ""),
            ("/sys/bus/pci/devices/0000:02:00.0/vendor", "0x1a03\n"),
            ("/sys/bus/pci/devices/0000:02:00.0/device", "0x2000\n"),
            ("/sys/bus/pci/devices/0000:02:00.0/class", "0x030000\n"),
            ("/sys/bus/pci/devices/0000:03:00.0/vendor", "junk"),
        ]);
        let link = system.path("/sys/bus/pci/devices/0000:41:00.0/driver");
        std::os::unix::fs::symlink("../../drivers/amdgpu", link).unwrap();
        let [console, card] = &system.pci_devices()[..] else { panic!("not two devices") };
        assert!(console.is_gpu() && !console.computes() && card.computes());
        assert_eq!((card.device_id, card.kernel_driver.as_deref()), (0x744c, Some("amdgpu")));
        assert_eq!(system.render_node(card).as_deref(), Some("/dev/dri/renderD129"));
        assert_eq!(system.pci_devices_of(AMD), std::slice::from_ref(card));
    }
}
