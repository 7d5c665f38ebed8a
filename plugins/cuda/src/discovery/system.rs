//! What Linux says about NVIDIA hardware. Elsewhere the files are absent, and nothing is known.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// NVIDIA's PCI vendor id.
pub const VENDOR_ID: u32 = 0x10de;

/// The machine, as far as it explains a missing device.
#[derive(Clone, Debug, Default)]
pub struct System {
    /// Every NVIDIA GPU on the bus, whether or not this process was given it.
    pub cards: Vec<BusCard>,
    /// The version of the kernel module, if it is loaded.
    pub kernel_version: Option<String>,
    pub in_container: bool,
    /// Bytes of system memory that are free or can be reclaimed.
    pub memory_available: Option<u64>,
}

/// A GPU on the PCI bus.
#[derive(Clone, Debug)]
pub struct BusCard {
    pub pci: String,
    pub device_id: Option<u32>,
    /// The kernel driver that is bound to it.
    pub driver: Option<String>,
}

/// `path`, in the tree that stands for `/`.
fn rooted(path: &str) -> PathBuf {
    let root = std::env::var_os("REGISTRY_HOST_SYSROOT").filter(|root| !root.is_empty());
    root.map_or_else(|| "/".into(), PathBuf::from).join(path.trim_start_matches('/'))
}

fn read(path: &str) -> Option<String> {
    fs::read_to_string(rooted(path)).ok()
}

impl System {
    pub fn read() -> Self {
        let folders = fs::read_dir(rooted("/sys/bus/pci/devices")).into_iter().flatten().flatten();
        let mut cards: Vec<_> = folders.filter_map(|folder| bus_card(&folder.path())).collect();
        cards.sort_by(|a, b| a.pci.cmp(&b.pci));
        let banner = || read("/proc/driver/nvidia/version").as_deref().and_then(banner_version);
        Self {
            cards,
            kernel_version: read("/sys/module/nvidia/version")
                .map(|version| version.trim().to_owned())
                .or_else(banner),
            in_container: ["/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io"]
                .iter()
                .any(|marker| rooted(marker).exists()),
            memory_available: read("/proc/meminfo").as_deref().and_then(memory_available),
        }
    }
}

fn bus_card(folder: &Path) -> Option<BusCard> {
    const DISPLAY_CLASS: u32 = 3;
    let number = |name| {
        let text = fs::read_to_string(folder.join(name)).ok()?;
        u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
    };
    if number("vendor")? != VENDOR_ID || number("class")? >> 16 != DISPLAY_CLASS {
        return None;
    }
    let last_part = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    Some(BusCard {
        pci: last_part(folder)?,
        device_id: number("device"),
        driver: fs::read_link(folder.join("driver")).ok().and_then(|link| last_part(&link)),
    })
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

/// What came of opening a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing about the node stands in the way.
    Granted,
    Missing,
    /// Its mode keeps this user out.
    Denied {
        group: Option<String>,
    },
    /// Its mode lets this user in, and a device cgroup doesn't.
    Revoked,
}

impl Nodes {
    /// Opening a card's node can wake the card, so this is only for explaining a failure.
    pub fn try_opening() -> Self {
        let is_card = |name: &String| {
            name.strip_prefix("nvidia").is_some_and(|minor| minor.parse::<u32>().is_ok())
        };
        let files = fs::read_dir(rooted("/dev")).into_iter().flatten().flatten();
        let mut names: Vec<String> =
            files.filter_map(|file| file.file_name().into_string().ok()).filter(is_card).collect();
        names.sort();
        Self {
            control: try_node("nvidiactl"),
            unified_memory: try_node("nvidia-uvm"),
            cards: names.iter().map(|name| try_node(name)).collect(),
        }
    }
}

fn try_node(name: &str) -> Node {
    const EPERM: i32 = 1;
    let path = format!("/dev/{name}");
    let file = rooted(&path);
    let access = match fs::File::options().read(true).write(true).open(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Access::Missing,
        Err(error) if error.raw_os_error() == Some(EPERM) => Access::Revoked,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Access::Denied { group: group_of(&file) }
        }
        _ => Access::Granted,
    };
    Node { path, access }
}

#[cfg(unix)]
fn group_of(file: &Path) -> Option<String> {
    let id = std::os::unix::fs::MetadataExt::gid(&fs::metadata(file).ok()?).to_string();
    let groups = read("/etc/group").unwrap_or_default();
    let line = groups.lines().find(|line| line.split(':').nth(2) == Some(id.as_str()));
    Some(line.and_then(|line| line.split(':').next()).map_or(id.clone(), str::to_owned))
}

#[cfg(not(unix))]
fn group_of(_file: &Path) -> Option<String> {
    None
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
