//! Keeps `CUDA_VISIBLE_DEVICES` in force on routes whose drivers ignore it.
//!
//! The CUDA backend has the last word on each card that it lists. It may be broken or not installed,
//! so each entry also says what the mask means for it, as far as that can be told here.

use registry_core::BackendEntry;
use registry_support::cuda_mask::{Card, Mask};
use registry_support::system::{Access, System, pci};

pub fn apply(entries: &mut [BackendEntry], system: &System) {
    let Some(mask) = Mask::from_environment() else { return };
    let positions: Vec<usize> =
        (0..entries.len()).filter(|&at| entries[at].vendor_id == Some(pci::NVIDIA)).collect();
    if positions.is_empty() {
        return;
    }

    let (mut cards, mut card_of) = (Vec::new(), Vec::new());
    for entry in positions.iter().map(|&at| &entries[at]) {
        let card = Card { uid: entry.device_uid.as_deref(), pci: entry.pci.as_deref() };
        // Two drivers may show one card.
        let known = cards.iter().position(|known| *known == card && card != Card::default());
        card_of.push(known.unwrap_or(cards.len()));
        cards.extend(known.is_none().then_some(card));
    }
    let visibility = mask.resolve(&cards, cards.len() >= cards_within_reach(system));

    for (at, card) in positions.into_iter().zip(card_of) {
        let entry = &mut entries[at];
        let name = entry.device_name.as_deref().unwrap_or("this GPU");
        entry.links.consult = vec!["cuda".into()];
        entry.links.unless_listed =
            mask.refusal(visibility[card], name, entry.device_uid.as_deref());
    }
}

/// How many cards CUDA would count. A container sees every card on the bus, but can open the nodes
/// of only its own.
fn cards_within_reach(system: &System) -> usize {
    let nodes = system.nvidia_card_nodes();
    if nodes.is_empty() {
        let devices = system.pci_devices_of(pci::NVIDIA).into_iter();
        return devices.filter(|device| device.is_gpu() && !device.is_passed_through()).count();
    }
    nodes.iter().filter(|node| system.access(node) == Access::Granted).count()
}
