//! Applies what entries say about other backends' entries.

use registry_core::{BackendEntry, DeviceType, Links, Status};

use crate::identity::{groups, is_identified, is_native, same_hardware, stem};

/// Lends identities, spreads masks and shares types and memory figures, then clears the links.
pub(super) fn apply(entries: &mut [BackendEntry]) {
    lend_identities(entries);
    spread_masks(entries);
    hide_the_unlisted(entries);
    share_types(entries);
    share_memory(entries);
    for entry in entries {
        entry.links = Links::default();
    }
}

fn lend_identities(entries: &mut [BackendEntry]) {
    for at in 0..entries.len() {
        let Some(twin) = twin_of(&entries[at], entries).cloned() else { continue };
        let entry = &mut entries[at];
        entry.device_uid = entry.device_uid.take().or(twin.device_uid);
        entry.pci = entry.pci.take().or(twin.pci);
        entry.device_name = entry.device_name.take().or(twin.device_name);
        entry.vendor = entry.vendor.take().or(twin.vendor);
        entry.vendor_id = entry.vendor_id.or(twin.vendor_id);
        entry.device_id = entry.device_id.or(twin.device_id);
        entry.mem_total = entry.mem_total.or(twin.mem_total);
        entry.mem_free = entry.mem_free.or(twin.mem_free);
        entry.mem_kind = entry.mem_kind.or(twin.mem_kind);
    }
}

/// The entry that is known to be for the same hardware as `entry`.
fn twin_of<'a>(entry: &BackendEntry, all: &'a [BackendEntry]) -> Option<&'a BackendEntry> {
    if let Some(id) = &entry.links.same_as {
        return all.iter().find(|other| other.id == *id);
    }
    let of_its_vendor = || all.iter().filter(|other| other.vendor_id == entry.vendor_id);
    let is_alone = of_its_vendor().filter(|other| stem(other) == stem(entry)).count() == 1;
    if is_identified(entry) || entry.vendor_id.is_none() || !is_alone {
        return None;
    }
    let mut listed = of_its_vendor().filter(|other| entry.links.consult.contains(&other.kind));
    let first = listed.next().filter(|first| is_identified(first))?;
    listed.all(|other| same_hardware(first, other)).then_some(first)
}

/// Applies a mask that an entry has worked out for itself, unless a backend that knows better has
/// spoken for its device.
fn hide_the_unlisted(entries: &mut [BackendEntry]) {
    for at in 0..entries.len() {
        let entry = &entries[at];
        let Some(reason) = entry.links.unless_listed.clone() else { continue };
        let speaks = |other: &BackendEntry| {
            entry.links.consult.contains(&other.kind) && same_hardware(other, entry)
        };
        if entry.is_ready() && !entries.iter().any(speaks) {
            entries[at].status = Status::Unavailable(reason);
        }
    }
}

/// A device has one type. Its native route knows that best. Failing that, a route that can't ask
/// takes any GPU for a discrete one, so a route that says otherwise is believed.
fn share_types(entries: &mut [BackendEntry]) {
    for mut group in groups(entries) {
        group.retain(|&at| entries[at].device_type.is_some());
        let doubt = |entry: &&BackendEntry| {
            (!is_native(entry), entry.device_type == Some(DeviceType::DiscreteGpu))
        };
        let Some(best) = group.iter().map(|&at| &entries[at]).min_by_key(doubt) else { continue };
        let (device_type, mem_kind) = (best.device_type, best.mem_kind);
        for at in group {
            entries[at].device_type = device_type;
            entries[at].mem_kind = mem_kind.or(entries[at].mem_kind);
        }
    }
}

fn spread_masks(entries: &mut [BackendEntry]) {
    let is_mask = |entry: &&BackendEntry| entry.links.hides_other_routes && !entry.is_ready();
    let masks: Vec<_> = entries.iter().filter(is_mask).cloned().collect();
    for mask in masks {
        let hidden: Vec<_> =
            (0..entries.len()).filter(|&at| hides(&mask, &entries[at], entries)).collect();
        for at in hidden {
            entries[at].status = mask.status.clone();
        }
    }
}

fn hides(mask: &BackendEntry, entry: &BackendEntry, all: &[BackendEntry]) -> bool {
    // A driver that obeys the mask itself just sees nothing, and the mask is the better Reason.
    let open_to_it = match &entry.status {
        Status::Unavailable(reason) => reason.kind() == "no-device",
        _ => true,
    };
    if entry.kind == mask.kind || !open_to_it {
        return false;
    }
    if is_identified(mask) && is_identified(entry) {
        return same_hardware(mask, entry);
    }
    let mut listed = all.iter().filter(|other| other.kind == mask.kind && other.is_ready());
    let of_that_vendor = mask.vendor_id.is_some() && entry.vendor_id == mask.vendor_id;
    if is_identified(entry) {
        of_that_vendor && !listed.any(|visible| same_hardware(visible, entry))
    } else {
        // It can't be told from a visible card, so it is hidden only if they all are.
        of_that_vendor && listed.next().is_none()
    }
}

/// A card has one memory, and its native route reads that first and without a context. Other
/// routes answer later, when a probe's own context may be taking up room.
fn share_memory(entries: &mut [BackendEntry]) {
    for group in groups(entries) {
        let knows = |entry: &&BackendEntry| is_native(entry) && entry.mem_free.is_some();
        let Some(native) = group.iter().map(|&at| &entries[at]).find(knows) else { continue };
        let figures = (native.mem_total, native.mem_free);
        for at in group {
            (entries[at].mem_total, entries[at].mem_free) = figures;
        }
    }
}
