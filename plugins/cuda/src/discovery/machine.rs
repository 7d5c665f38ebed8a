//! What Linux says about NVIDIA hardware. Elsewhere the files are absent, and nothing is known.

use registry_support::system::{Access, System, pci};

/// The machine, as far as it explains a missing device.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Every NVIDIA GPU on the bus, whether or not this process was given it.
    pub cards: Vec<pci::Device>,
    /// The version of the kernel module, if it is loaded.
    pub kernel_version: Option<String>,
    pub in_container: bool,
    /// Bytes of system memory that are free or can be reclaimed.
    pub memory_available: Option<u64>,
}

impl Machine {
    pub fn read(system: &System) -> Self {
        let mut cards = system.pci_devices_of(pci::NVIDIA);
        cards.retain(pci::Device::is_gpu);
        let banner = || banner_version(&system.read("/proc/driver/nvidia/version")?);
        Self {
            cards,
            kernel_version: (system.read("/sys/module/nvidia/version"))
                .map(|version| version.trim().to_owned())
                .or_else(banner),
            in_container: system.is_container(),
            memory_available: system.read("/proc/meminfo").as_deref().and_then(memory_available),
        }
    }
}

fn banner_version(banner: &str) -> Option<String> {
    let is_version =
        |word: &&str| word.contains('.') && word.chars().all(|c| c == '.' || c.is_ascii_digit());
    banner.lines().next()?.split_whitespace().find(is_version).map(str::to_owned)
}

fn memory_available(meminfo: &str) -> Option<u64> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    line.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The device nodes that CUDA opens.
#[derive(Clone, Debug)]
pub struct Nodes {
    pub control: Node,
    pub unified_memory: Node,
    pub cards: Vec<Node>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub path: String,
    pub access: Access,
}

impl Nodes {
    /// Opening a card's node can wake the card, so this is only for explaining a failure.
    pub fn try_opening(system: &System) -> Self {
        let is_card = |name: &&String| {
            name.strip_prefix("nvidia").is_some_and(|minor| minor.parse::<u32>().is_ok())
        };
        let node = |name: &str| {
            let path = format!("/dev/{name}");
            Node { access: system.access(&path), path }
        };
        Self {
            control: node("nvidiactl"),
            unified_memory: node("nvidia-uvm"),
            cards: system.names_in("/dev").iter().filter(is_card).map(|name| node(name)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kernel_modules_give_their_version() {
        let closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19\n";
        let open = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65  Release\n";
        assert_eq!(banner_version(closed).as_deref(), Some("535.104.05"));
        assert_eq!(banner_version(open).as_deref(), Some("580.65"));
        assert_eq!(banner_version("NVRM\nGCC version: gcc 12.2.0"), None);
    }
}
