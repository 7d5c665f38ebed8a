//! Says why Vulkan has no adapter, or none for a card on the bus. It only reasons about plain data.

use registry_core::{Cause, Reason};
use registry_support::system::Access;
use registry_support::system::pci::{AMD, NVIDIA};

use super::bus::Card;
use super::manifests::Manifests;

const LOADER: &str = "libvulkan.so.1";
const INSTALL_LOADER: &str =
    "Install the Vulkan loader: libvulkan1 on Debian and Ubuntu, vulkan-loader on Fedora.";
const ASK_LOADER: &str =
    "`VK_LOADER_DEBUG=all vulkaninfo --summary` shows what the driver objects to.";

/// What is known of the machine, apart from its cards.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub loader_error: Option<String>,
    pub in_use: Manifests,
    pub installed: Manifests,
    /// A folder of drivers that the platform provides, and those drivers.
    pub provided: Option<(&'static str, Manifests)>,
    pub is_container: bool,
    pub is_wsl: bool,
    /// `NVIDIA_DRIVER_CAPABILITIES`, which decides the libraries that a container is given.
    pub nvidia_capabilities: Option<String>,
}

/// Why there is no adapter, on a machine with no card to blame.
pub fn no_adapter(evidence: &Evidence) -> Reason {
    if let Some(reason) = no_loader(evidence, &[]) {
        return reason;
    }
    let reason = no_driver_serves(evidence);
    if evidence.is_wsl && evidence.in_use.overridden_by.is_none() {
        return reason.remedy(
            "WSL2 reaches a GPU through the Windows driver in /usr/lib/wsl/lib, so add no vendor's \
             Linux driver. Use the cuda backend, or a build of Mesa with its Dozen (dzn) driver.",
        );
    }
    reason
}

fn no_driver_serves(evidence: &Evidence) -> Reason {
    let Manifests { found, overridden_by, .. } = &evidence.in_use;
    let (flawed, sound): (Vec<_>, Vec<_>) = found.iter().partition(|driver| driver.flaw.is_some());
    if !sound.is_empty() {
        let names: Vec<_> = sound.iter().map(|driver| driver.path.display().to_string()).collect();
        let message =
            format!("no Vulkan driver offers a usable device (tried {})", names.join(", "));
        return Reason::new(Cause::NoDevice {}, message)
            .remedy(format!("If this machine has a GPU, install its Vulkan driver. {ASK_LOADER}"));
    }
    let flaws: Vec<_> = flawed
        .iter()
        .filter_map(|driver| Some(format!("{} {}", driver.path.display(), driver.flaw.as_ref()?)))
        .collect();
    let (message, remedy) = match overridden_by {
        _ if !flaws.is_empty() => (flaws.join("; "), "Reinstall that Vulkan driver.".into()),
        Some((name, value)) => (
            format!("{name}={value} names no Vulkan driver"),
            format!("Unset {name}, or point it at a driver's manifest."),
        ),
        None => (
            "no Vulkan driver is installed".into(),
            "Install your GPU's Vulkan driver: mesa-vulkan-drivers for AMD, Intel and software rendering, or NVIDIA's own.".into(),
        ),
    };
    Reason::new(not_found(evidence, &[]), message).remedy(remedy)
}

/// Why there is no adapter for `cards`, which are of one vendor. `None` if there are no cards.
pub fn unreached(evidence: &Evidence, cards: &[Card]) -> Option<Reason> {
    // A container may be given only some cards, so the one that is nearest to working is judged.
    let card = cards.iter().min_by_key(|card| match card.access {
        Access::Granted => 0,
        Access::Denied { .. } | Access::Revoked => 1,
        Access::Missing => 2,
    })?;
    let reason = no_access(evidence, card, cards)
        .or_else(|| not_searched(evidence, card, cards))
        .or_else(|| no_graphics_capability(evidence, card, cards))
        .or_else(|| no_loader(evidence, cards))
        .or_else(|| no_driver(evidence, card, cards));
    Some(reason.unwrap_or_else(|| {
        let message =
            format!("a Vulkan driver for {} is installed, but offers no usable device", name(card));
        Reason::new(Cause::NoDevice {}, message)
            .remedy(format!("Update the driver, and reboot if it was just updated. {ASK_LOADER}"))
    }))
}

fn name(card: &Card) -> String {
    let vendor = match card.bus.vendor_id {
        NVIDIA => "NVIDIA",
        AMD => "AMD",
        _ => "Intel",
    };
    format!(
        "the {vendor} GPU [{:04x}:{:04x}] at {}",
        card.bus.vendor_id, card.bus.device_id, card.bus.address
    )
}

fn addresses(cards: &[Card]) -> Vec<String> {
    cards.iter().map(|card| card.bus.address.clone()).collect()
}

fn not_found(evidence: &Evidence, cards: &[Card]) -> Cause {
    let tried = evidence.in_use.searched.iter().map(|place| place.display().to_string()).collect();
    Cause::DriverNotFound { tried, cards: addresses(cards) }
}

fn no_loader(evidence: &Evidence, cards: &[Card]) -> Option<Reason> {
    let error = evidence.loader_error.as_ref()?;
    let needed_by = cards.first().map(|card| format!(", which {} needs,", name(card)));
    let message =
        format!("the Vulkan loader{} did not load: {error}", needed_by.unwrap_or_default());
    let cause = Cause::DriverNotFound { tried: vec![LOADER.into()], cards: addresses(cards) };
    Some(Reason::new(cause, message).remedy(INSTALL_LOADER))
}

fn no_access(evidence: &Evidence, card: &Card, cards: &[Card]) -> Option<Reason> {
    let name = name(card);
    if card.bus.kernel_driver.is_none() {
        let remedy = match card.bus.vendor_id {
            NVIDIA => "Install NVIDIA's driver on the host, and reboot.",
            _ => "Install the card's firmware (linux-firmware) and a kernel that supports it.",
        };
        let message = format!("{name} has no kernel driver");
        return Some(Reason::new(not_found(evidence, cards), message).remedy(remedy));
    }
    let path = &card.node;
    match &card.access {
        Access::Granted => None,
        Access::Revoked => {
            let cause = Cause::PermissionDenied { path: Some(path.clone()), group: None };
            let message = format!(
                "the device cgroup of this container or job forbids {path}, the node of {name}"
            );
            Some(Reason::new(cause, message).remedy(format!(
                "Ask the scheduler for a GPU, or start the container with `--device {path}`."
            )))
        }
        Access::Denied { group } => {
            let cause = Cause::PermissionDenied { path: Some(path.clone()), group: group.clone() };
            let group = group.as_deref().unwrap_or("render");
            let remedy = match evidence.is_container {
                true => format!("Start the container with `--device {path} --group-add {group}`."),
                false => format!("Run `sudo usermod -aG {group} $USER`, and log in again."),
            };
            let message = format!(
                "this user may not open {path}, the node of {name}, which belongs to group {group}"
            );
            Some(Reason::new(cause, message).remedy(remedy))
        }
        Access::Missing => {
            let remedy = match (evidence.is_container, card.bus.vendor_id) {
                (true, NVIDIA) => {
                    "Start the container with `--gpus all`, or restart it if it had the card before."
                }
                (true, _) => "Start the container with `--device /dev/dri`.",
                (false, NVIDIA) => "Run `nvidia-smi` once as root, which creates the nodes.",
                (false, _) => "Look in `dmesg` for why the kernel driver made no render node.",
            };
            let place = if evidence.is_container { " from this container" } else { "" };
            let message = format!("{name} is on the bus, but its node {path} is missing{place}");
            Some(Reason::new(Cause::NoDevice {}, message).remedy(remedy))
        }
    }
}

fn not_searched(evidence: &Evidence, card: &Card, cards: &[Card]) -> Option<Reason> {
    let (folder, provided) = evidence.provided.as_ref()?;
    (serves(provided, card) && !serves(&evidence.in_use, card)).then(|| {
        let message =
            format!("the driver of {} is in {folder}, where the loader doesn't look", name(card));
        Reason::new(not_found(evidence, cards), message)
            .remedy(format!("Set VK_DRIVER_FILES={folder}."))
    })
}

fn no_graphics_capability(evidence: &Evidence, card: &Card, cards: &[Card]) -> Option<Reason> {
    let capabilities = evidence.nvidia_capabilities.as_deref();
    let is_container = evidence.is_container || capabilities.is_some();
    let has_graphics = capabilities
        .is_some_and(|list| list.split(',').any(|one| matches!(one.trim(), "all" | "graphics")));
    if card.bus.vendor_id != NVIDIA
        || !is_container
        || has_graphics
        || serves(&evidence.installed, card)
    {
        return None;
    }
    let message = format!(
        "this container has {} but not its Vulkan driver: NVIDIA_DRIVER_CAPABILITIES is {}",
        name(card),
        capabilities.unwrap_or("not set")
    );
    Some(Reason::new(not_found(evidence, cards), message).remedy(
        "Start the container with `-e NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics`, \
         and install libvulkan1, libegl1 and libxext6 in its image.",
    ))
}

fn no_driver(evidence: &Evidence, card: &Card, cards: &[Card]) -> Option<Reason> {
    if serves(&evidence.in_use, card) {
        return None;
    }
    if let Some((variable, value)) = &evidence.in_use.overridden_by
        && serves(&evidence.installed, card)
    {
        let cause = Cause::Hidden { variable: Some(variable.clone()), value: Some(value.clone()) };
        let message = format!("{variable}={value} leaves out the driver of {}", name(card));
        return Some(Reason::new(cause, message).remedy(format!("Unset {variable}.")));
    }
    let remedy = match card.bus.vendor_id {
        NVIDIA => {
            "Install the Vulkan part of NVIDIA's driver on the host: libnvidia-gl on Ubuntu, nvidia-vulkan-icd on Debian."
        }
        _ => "Install mesa-vulkan-drivers.",
    };
    let message = format!("{} has no Vulkan driver", name(card));
    Some(Reason::new(not_found(evidence, cards), message).remedy(remedy))
}

/// Whether one of `manifests` is the card's driver, going by the names that vendors give them.
fn serves(manifests: &Manifests, card: &Card) -> bool {
    let words: &[&str] = match (card.bus.vendor_id, card.bus.kernel_driver.as_deref()) {
        (NVIDIA, Some("nouveau")) => &["nouveau"],
        (NVIDIA, _) => &["nvidia"],
        (AMD, _) => &["radeon", "amd"],
        _ => &["intel"],
    };
    let sound = manifests.found.iter().filter(|driver| driver.flaw.is_none());
    let mut names = sound.filter_map(|driver| driver.path.file_name()?.to_str());
    names.any(|name| words.iter().any(|word| name.starts_with(word)))
}
