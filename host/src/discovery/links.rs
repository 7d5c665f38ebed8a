//! Applies what entries say about other backends' entries.

use registry_core::{BackendEntry, Links, Status};

use super::identity::{groups, is_identified, is_native, same_hardware};

/// Lends identities, spreads masks and shares memory figures, then clears the links.
pub(super) fn apply(entries: &mut [BackendEntry]) {
    lend_identities(entries);
    spread_masks(entries);
    share_memory(entries);
    for entry in entries {
        entry.links = Links::default();
    }
}

fn lend_identities(entries: &mut [BackendEntry]) {
    for at in 0..entries.len() {
        let Some(id) = &entries[at].links.same_as else { continue };
        let Some(twin) = entries.iter().find(|other| other.id == *id).cloned() else { continue };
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
