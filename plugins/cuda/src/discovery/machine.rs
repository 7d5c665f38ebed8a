//! What Linux says about NVIDIA hardware. Elsewhere the files are absent, and nothing is known.

use std::path::PathBuf;

use registry_support::system::{Access, System, pci};

use crate::driver::LIBRARY;

/// Where WSL2 mounts the libraries of the Windows driver.
pub const WSL_FOLDER: &str = "/usr/lib/wsl/lib";
/// Where NixOS links the driver's libraries.
pub const NIXOS_FOLDER: &str = "/run/opengl-driver/lib";
/// Where Google Kubernetes Engine mounts them in a pod that has a GPU.
pub const GKE_FOLDER: &str = "/usr/local/nvidia/lib64";

/// The folders in which platforms provide the driver, off the loader's usual path.
const PLATFORM_FOLDERS: [(&str, &str); 5] = [
    ("WSL2", WSL_FOLDER),
    ("NixOS", NIXOS_FOLDER),
    ("the cluster", GKE_FOLDER),
    ("the cluster", "/home/kubernetes/bin/nvidia/lib64"),
    ("Container-Optimized OS", "/var/lib/nvidia/lib64"),
];

/// A driver library that the platform provides.
#[derive(Clone, Debug)]
pub struct Provided {
    pub platform: &'static str,
    pub folder: &'static str,
    /// The library, with links followed.
    pub file: PathBuf,
}

/// The machine, as far as it explains a missing device.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Every NVIDIA GPU on the bus, whether or not this process was given it.
    pub cards: Vec<pci::Device>,
    /// The version of the kernel module, if it is loaded.
    pub kernel_version: Option<String>,
    pub in_container: bool,
    pub in_kubernetes: bool,
    pub is_wsl: bool,
    pub is_nixos: bool,
    pub has_host_pids: bool,
    pub provided: Option<Provided>,
    /// Bytes of system memory that are free or can be reclaimed.
    pub memory_available: Option<u64>,
}

impl Machine {
    pub fn read(system: &System) -> Self {
        let mut cards = system.pci_devices_of(pci::NVIDIA);
        cards.retain(pci::Device::is_gpu);
        let banner = || banner_version(&system.read("/proc/driver/nvidia/version")?);
        let provided = |(platform, folder)| {
            let file = system.path(folder).join(LIBRARY).canonicalize().ok()?;
            Some(Provided { platform, folder, file })
        };
        Self {
            cards,
            kernel_version: (system.read("/sys/module/nvidia/version"))
                .map(|version| version.trim().to_owned())
                .or_else(banner),
            in_container: system.is_container(),
            in_kubernetes: system.is_kubernetes(),
            is_wsl: system.is_wsl(),
            is_nixos: system.is_nixos(),
            has_host_pids: system.has_host_pids(),
            provided: PLATFORM_FOLDERS.into_iter().find_map(provided),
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
        let node = |path: String| Node { access: system.access(&path), path };
        Self {
            control: node("/dev/nvidiactl".into()),
            unified_memory: node("/dev/nvidia-uvm".into()),
            cards: system.nvidia_card_nodes().into_iter().map(node).collect(),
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
