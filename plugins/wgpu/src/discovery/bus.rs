//! The GPUs on the PCI bus and their device nodes, as Linux shows them. Other systems show none.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{AMD, INTEL, NVIDIA};

/// The PCI class of display controllers, which includes compute-only cards.
const DISPLAY_CLASS: u32 = 0x03;

#[derive(Clone, Debug)]
pub struct Card {
    pub address: String,
    pub vendor: u32,
    pub device: u32,
    pub kernel_driver: Option<String>,
    pub node: Node,
}

/// The state of the node through which a Vulkan driver reaches a card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    Usable,
    Missing { path: String },
    Denied { path: String, group: Option<String> },
}

/// The root of the file system, or the tree that `REGISTRY_HOST_SYSROOT` puts in its place.
pub struct Sysroot(PathBuf);

impl Sysroot {
    pub fn from_env() -> Self {
        let root = std::env::var_os("REGISTRY_HOST_SYSROOT").filter(|root| !root.is_empty());
        Self(root.map_or_else(|| "/".into(), PathBuf::from))
    }

    pub fn is_container(&self) -> bool {
        let markers = [".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io"];
        markers.iter().any(|marker| self.0.join(marker).exists())
    }

    /// The cards of `vendor`, apart from those set aside for virtual machines.
    pub fn cards(&self, vendor: u32) -> Vec<Card> {
        let devices =
            fs::read_dir(self.0.join("sys/bus/pci/devices")).into_iter().flatten().flatten();
        let mut cards: Vec<_> =
            devices.filter_map(|device| self.card(&device.path(), vendor)).collect();
        cards.sort_by(|a, b| a.address.cmp(&b.address));
        cards
    }

    fn card(&self, folder: &Path, vendor: u32) -> Option<Card> {
        let number = |name| {
            let text = fs::read_to_string(folder.join(name)).ok()?;
            u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
        };
        if number("vendor")? != vendor || number("class")? >> 16 != DISPLAY_CLASS {
            return None;
        }
        let kernel_driver = fs::read_link(folder.join("driver")).ok().and_then(|to| file_name(&to));
        let node = match kernel_driver.as_deref() {
            Some("vfio-pci" | "pci-stub") => return None,
            Some("nvidia") => self.node("dev/nvidiactl"),
            _ => match render_node(folder) {
                Some(name) => self.node(&format!("dev/dri/{name}")),
                None => Node::Missing { path: "/dev/dri/renderD*".into() },
            },
        };
        Some(Card {
            address: file_name(folder)?,
            vendor,
            device: number("device")?,
            kernel_driver,
            node,
        })
    }

    fn node(&self, relative: &str) -> Node {
        let (file, path) = (self.0.join(relative), format!("/{relative}"));
        match fs::File::options().read(true).write(true).open(&file).map_err(|error| error.kind()) {
            Err(ErrorKind::NotFound) => Node::Missing { path },
            Err(ErrorKind::PermissionDenied) => Node::Denied { path, group: self.group_of(&file) },
            _ => Node::Usable,
        }
    }

    /// The name of the group that owns `file`, or its number if it has no name here.
    fn group_of(&self, file: &Path) -> Option<String> {
        let id = group_id(file)?.to_string();
        let groups = fs::read_to_string(self.0.join("etc/group")).unwrap_or_default();
        let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&id));
        Some(line.and_then(|line| line.split(':').next()).map_or(id, Into::into))
    }
}

/// The vendors whose cards have a Vulkan driver. A server's management display has none.
pub const VENDORS: [u32; 3] = [NVIDIA, AMD, INTEL];

fn file_name(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().into_owned())
}

fn render_node(card: &Path) -> Option<String> {
    let nodes = fs::read_dir(card.join("drm")).ok()?.flatten();
    nodes.filter_map(|node| file_name(&node.path())).find(|name| name.starts_with("renderD"))
}

#[cfg(unix)]
fn group_id(file: &Path) -> Option<u32> {
    fs::metadata(file).ok().map(|metadata| std::os::unix::fs::MetadataExt::gid(&metadata))
}

#[cfg(not(unix))]
fn group_id(_file: &Path) -> Option<u32> {
    None
}
