//! Which routes lead to one piece of hardware: by UUID, else by PCI address, never by name.

use registry_core::{BackendEntry, DeviceType, caps};
use serde::{Deserialize, Serialize};

/// One piece of hardware, however many routes reach it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PhysicalDevice {
    /// Its UUID.
    pub uid: Option<String>,
    /// Its PCI address.
    pub pci: Option<String>,
    /// Its name.
    pub name: Option<String>,
    /// Its vendor's name.
    pub vendor: Option<String>,
    /// What sort of hardware it is.
    pub device_type: Option<DeviceType>,
    /// Bytes of memory.
    pub mem_total: Option<u64>,
    /// Bytes that were free at discovery.
    pub mem_free: Option<u64>,
    /// The ids of its entries, ready or not, with the native route first.
    pub routes: Vec<String>,
}

/// A UUID in lower case with hyphens, from any spelling that tools print.
pub(crate) fn uuid(text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase();
    let bare = text.strip_prefix("gpu-").or(text.strip_prefix("mig-")).unwrap_or(&text);
    let hex = bare.replace('-', "");
    (hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

/// The beginning of a UUID, in lower case. Without `GPU-` or `MIG-` it must have the first eight
/// digits, so that a word is not taken for one.
pub(crate) fn uuid_start(text: &str) -> Option<String> {
    const FORM: &str = "00000000-0000-0000-0000-000000000000";
    let text = text.to_ascii_lowercase();
    let prefixed = text.strip_prefix("gpu-").or(text.strip_prefix("mig-"));
    let (start, least) = prefixed.map_or((text.as_str(), 8), |start| (start, 1));
    let fits = |(c, form): (char, char)| if form == '-' { c == '-' } else { c.is_ascii_hexdigit() };
    let is_start =
        (least..=FORM.len()).contains(&start.len()) && start.chars().zip(FORM.chars()).all(fits);
    is_start.then(|| start.to_owned())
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
pub fn stem(entry: &BackendEntry) -> &str {
    entry.id.split([':', '@', '#']).next().unwrap_or_default()
}

/// Whether this is the hardware vendor's own route.
pub fn is_native(entry: &BackendEntry) -> bool {
    entry.caps.iter().any(|cap| cap == caps::NATIVE)
}

pub(crate) fn is_identified(entry: &BackendEntry) -> bool {
    entry.device_uid.is_some() || entry.pci.is_some()
}

/// Slices of one card share its address, so two UUIDs settle the matter.
pub(crate) fn same_hardware(a: &BackendEntry, b: &BackendEntry) -> bool {
    match (&a.device_uid, &b.device_uid) {
        (Some(a), Some(b)) => a == b,
        _ => a.pci.is_some() && a.pci == b.pci,
    }
}

/// Whether two entries of one stem are one card, which two drivers of one API both show.
fn is_shown_twice(a: &BackendEntry, b: &BackendEntry) -> bool {
    let same_address = a.pci.is_some() && a.pci == b.pci;
    match (&a.device_uid, &b.device_uid) {
        // Some drivers make their UUIDs from the model alone.
        (Some(x), Some(y)) if x == y => same_address || a.pci.is_none() || b.pci.is_none(),
        // Each driver may make up a UUID of its own. One driver's entries are slices or like cards.
        _ => same_address && a.source != b.source,
    }
}

/// Whether `a` and `b` are routes to one device (`Some(true)`), can't be (`Some(false)`), or are
/// not known to be.
fn relation(a: &BackendEntry, b: &BackendEntry) -> Option<bool> {
    if stem(a) == stem(b) {
        return Some(is_shown_twice(a, b));
    }
    let both_have_uuids = a.device_uid.is_some() && b.device_uid.is_some();
    Some(same_hardware(a, b)).filter(|&same| same || both_have_uuids)
}

/// The positions of each physical device's entries.
pub(crate) fn groups(entries: &[BackendEntry]) -> Vec<Vec<usize>> {
    let is_device = |&at: &usize| entries[at].is_ready() || is_identified(&entries[at]);
    let mut devices: Vec<usize> = (0..entries.len()).filter(is_device).collect();
    // An entry with only an address can be placed once all the UUIDs at that address are known.
    devices.sort_by_key(|&at| entries[at].device_uid.is_none());

    let mut groups: Vec<Vec<usize>> = Vec::new();
    for at in devices {
        let entry = &entries[at];
        let mut homes = groups.iter_mut().filter(|group| {
            let mut relations = group.iter().map(|&member| relation(&entries[member], entry));
            relations.clone().any(|same| same == Some(true))
                && relations.all(|same| same != Some(false))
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
pub fn physical_devices(entries: &[BackendEntry]) -> Vec<PhysicalDevice> {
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
