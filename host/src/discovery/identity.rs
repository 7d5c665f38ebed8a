//! Which routes lead to one piece of hardware: by UUID, else by PCI address, never by name.

use registry_core::{BackendEntry, caps};

use crate::PhysicalDevice;

/// A UUID in lower case with hyphens, from any spelling that tools print.
pub(crate) fn uuid(text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase();
    let bare = text.strip_prefix("gpu-").or(text.strip_prefix("mig-")).unwrap_or(&text);
    let hex = bare.replace('-', "");
    (hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

/// A PCI address as `0000:00:06.0`, from one with a longer domain or none.
pub(crate) fn pci_address(text: &str) -> Option<String> {
    let hex = |digits: &str, most: usize| {
        let plain = digits.len() <= most && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        u32::from_str_radix(digits, 16).ok().filter(|_| plain)
    };
    let (place, function) = text.split_once('.')?;
    let (domain, bus, slot) = match place.split(':').collect::<Vec<_>>()[..] {
        [bus, slot] => ("0", bus, slot),
        [domain, bus, slot] => (domain, bus, slot),
        _ => return None,
    };
    let (domain, bus, slot) = (hex(domain, 8)?, hex(bus, 2)?, hex(slot, 2)?);
    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{:x}", hex(function, 1)?))
}

/// The `pjrt.cpu` of `pjrt.cpu:0`.
pub(crate) fn stem(entry: &BackendEntry) -> &str {
    entry.id.split([':', '@', '#']).next().unwrap_or_default()
}

pub(crate) fn is_native(entry: &BackendEntry) -> bool {
    entry.caps.iter().any(|cap| cap == caps::NATIVE)
}

pub(super) fn is_identified(entry: &BackendEntry) -> bool {
    entry.device_uid.is_some() || entry.pci.is_some()
}

/// Slices of one card share its address, so two UUIDs settle the matter.
pub(super) fn same_hardware(a: &BackendEntry, b: &BackendEntry) -> bool {
    match (&a.device_uid, &b.device_uid) {
        (Some(a), Some(b)) => a == b,
        _ => a.pci.is_some() && a.pci == b.pci,
    }
}

/// The positions of each physical device's entries.
pub(super) fn groups(entries: &[BackendEntry]) -> Vec<Vec<usize>> {
    let is_device = |&at: &usize| entries[at].is_ready() || is_identified(&entries[at]);
    let mut devices: Vec<usize> = (0..entries.len()).filter(is_device).collect();
    // An entry with only an address can be placed once all the UUIDs at that address are known.
    devices.sort_by_key(|&at| entries[at].device_uid.is_none());

    let mut groups: Vec<Vec<usize>> = Vec::new();
    for at in devices {
        let entry = &entries[at];
        let mut homes = groups.iter_mut().filter(|group| {
            let mut members = group.iter().map(|&member| &entries[member]);
            members.clone().any(|member| same_hardware(member, entry))
                && members.all(|member| {
                    let rival = member.device_uid.as_ref().zip(entry.device_uid.as_ref());
                    stem(member) != stem(entry) && rival.is_none_or(|(a, b)| a == b)
                })
        });
        match (homes.next(), homes.next()) {
            (Some(home), other) if other.is_none() || entry.device_uid.is_some() => home.push(at),
            _ => groups.push(vec![at]),
        }
    }
    groups.iter_mut().for_each(|group| group.sort_unstable());
    groups.sort();
    groups
}

/// The physical devices that `entries` reach.
pub(crate) fn physical_devices(entries: &[BackendEntry]) -> Vec<PhysicalDevice> {
    let device = |group: Vec<usize>| {
        let mut routes: Vec<_> = group.iter().map(|&at| &entries[at]).collect();
        routes.sort_by_key(|route| !is_native(route));
        let memory = routes.iter().find(|route| route.mem_total.is_some());
        PhysicalDevice {
            uid: routes.iter().find_map(|route| route.device_uid.clone()),
            pci: routes.iter().find_map(|route| route.pci.clone()),
            name: routes.iter().find_map(|route| route.device_name.clone()),
            vendor: routes.iter().find_map(|route| route.vendor.clone()),
            device_type: routes.iter().find_map(|route| route.device_type),
            mem_total: memory.and_then(|route| route.mem_total),
            mem_free: memory.and_then(|route| route.mem_free),
            routes: routes.iter().map(|route| route.id.clone()).collect(),
        }
    };
    groups(entries).into_iter().map(device).collect()
}
