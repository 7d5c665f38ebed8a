//! Joins CUDA's devices with NVML's cards, by UUID, into entries.

use registry_core::{BackendEntry, Cause, DeviceType, MemKind, Reason, Source, Status, caps};
use registry_shaders::Target;
use registry_support::cuda_mask::{self, Mask};
use registry_support::system::pci;

use super::machine::Nodes;
use super::{Facts, Failure, cuda_release, diagnosis};
use crate::driver::{ComputeMode, Error, Gpu, LIBRARY};
use crate::nvml::{Card, Mig};

/// The entries of a driver that works. Its devices keep their ordinals, and the cards that it
/// doesn't show are numbered after them.
pub(super) fn of_gpus(gpus: &[Result<Gpu, Error>], facts: &Facts) -> Vec<BackendEntry> {
    let mut entries: Vec<BackendEntry> = gpus
        .iter()
        .map(|gpu| match gpu {
            Ok(gpu) => shown(gpu, facts),
            Err(error) => BackendEntry::unavailable(diagnosis::failed(error)),
        })
        .collect();
    let working: Vec<&Gpu> = gpus.iter().flatten().collect();
    let failed = gpus.len() - working.len();

    if let Some(nvml) = &facts.nvml {
        let is_shown = |card: &Card| working.iter().any(|gpu| is_same(gpu, card));
        let rest: Vec<&Card> = nvml.cards.iter().filter(|card| !is_shown(card)).collect();
        // A device that failed its probe has no UUID to join by, and is one of the rest.
        match (failed, rest.as_slice()) {
            (1, [card]) if nvml.lost.is_empty() => {
                entries
                    .iter_mut()
                    .zip(gpus)
                    .filter(|(_, gpu)| gpu.is_err())
                    .for_each(|(entry, _)| describe(entry, card));
            }
            _ if rest.len() + nvml.lost.len() <= failed => {}
            _ => {
                let any_slice = nvml.cards.iter().any(|card| card.mig != Mig::Off);
                entries
                    .extend(rest.iter().map(|card| unshown(card, facts.mask.as_ref(), any_slice)));
                entries.extend(nvml.lost.iter().skip(failed).map(|said| lost(said)));
            }
        }
    } else if let Some(mask) = &facts.mask
        && facts.machine.cards.len() > gpus.len()
    {
        entries.push(hiding(mask.reason("any other NVIDIA GPU", None)));
    }
    finish(entries, facts)
}

/// The entries of a driver that shows nothing.
pub(super) fn of_failure(failure: &Failure, facts: &Facts, nodes: &Nodes) -> Vec<BackendEntry> {
    let cards = facts.nvml.as_ref().map_or(&[][..], |nvml| &nvml.cards);
    let hidden = |mask: &Mask| -> Vec<BackendEntry> {
        if cards.is_empty() {
            return vec![hiding(mask.reason("every NVIDIA GPU", None))];
        }
        cards.iter().map(|card| unshown(card, Some(mask), false)).collect()
    };
    if let Some(mask) = &facts.mask
        && diagnosis::masked(failure, facts).is_some()
    {
        return finish(hidden(mask), facts);
    }
    let mut backend = BackendEntry::unavailable(diagnosis::explain(failure, facts, nodes));
    add_driver(&mut backend, facts);
    let mut entries = vec![backend];
    // Vulkan may work where CUDA doesn't, and must still respect the mask.
    match &facts.mask {
        Some(mask) if !cards.is_empty() => entries.extend(finish(left_out(mask, facts), facts)),
        Some(mask) if mask.hides_all() && !facts.machine.cards.is_empty() => {
            entries.extend(finish(hidden(mask), facts));
        }
        _ => {}
    }
    entries
}

/// An entry for each of NVML's cards that the mask doesn't certainly name.
fn left_out(mask: &Mask, facts: &Facts) -> Vec<BackendEntry> {
    let Some(nvml) = &facts.nvml else { return Vec::new() };
    // A card that has stopped answering, or is split, may or may not have a number.
    let complete = nvml.lost.is_empty() && nvml.cards.iter().all(|card| card.mig == Mig::Off);
    let known: Vec<_> = (nvml.cards.iter())
        .map(|card| cuda_mask::Card { uid: Some(&card.uid), pci: card.pci.as_deref() })
        .collect();
    let entry = |(card, visibility): (&Card, _)| {
        let name = card.name.as_deref().unwrap_or("this GPU");
        let mut entry = hiding(mask.refusal(visibility, name, Some(&card.uid))?);
        describe(&mut entry, card);
        Some(entry)
    };
    // No other route reaches a slice.
    let cards = nvml.cards.iter().zip(mask.resolve(&known, complete));
    cards.filter(|(card, _)| !matches!(card.mig, Mig::SliceOf(_))).filter_map(entry).collect()
}

fn is_same(gpu: &Gpu, card: &Card) -> bool {
    // Before CUDA 11.4 a slice goes by its card's UUID.
    gpu.uid == card.uid || matches!(&card.mig, Mig::SliceOf(parent) if *parent == gpu.uid)
}

fn shown(gpu: &Gpu, facts: &Facts) -> BackendEntry {
    let card = facts.nvml.iter().flat_map(|nvml| &nvml.cards).find(|card| card.uid == gpu.uid);
    let kind = if gpu.integrated { DeviceType::IntegratedGpu } else { DeviceType::DiscreteGpu };
    let mut entry = BackendEntry::ready(gpu.ordinal, &gpu.name, kind);
    if let Some(card) = card {
        describe(&mut entry, card);
    }
    let on_bus = facts.machine.cards.iter().find(|card| Some(&card.address) == gpu.pci.as_ref());
    entry.device_id = entry.device_id.or(on_bus.map(|card| card.device_id));
    entry.device_uid = Some(gpu.uid.clone());
    entry.pci = gpu.pci.clone().or(entry.pci);
    entry.compute_class = Some(format!("sm_{}", gpu.sm));
    if gpu.integrated {
        entry.mem_kind = Some(MemKind::Unified);
        entry.mem_total = Some(gpu.memory);
        // The driver counts the page cache as used, though the system gives it up on demand.
        entry.mem_free = facts.machine.memory_available.map(|free| free.min(gpu.memory));
    } else {
        entry.mem_kind = Some(MemKind::Discrete);
        entry.mem_total = entry.mem_total.or(Some(gpu.memory));
    }

    let target = Target::cuda(gpu.sm, gpu.multiprocessors);
    entry.caps = vec![caps::ASYNC.into(), caps::NATIVE.into()];
    entry.dtypes = target.dtypes();
    entry.limits.extend([
        ("max_allocation_bytes".into(), gpu.memory.into()),
        ("max_invocations".into(), target.max_invocations.into()),
        ("max_workgroups".into(), target.max_workgroups.to_vec().into()),
        ("workgroup_bytes".into(), target.workgroup_bytes.into()),
        ("max_shared_bytes".into(), gpu.shared_bytes.into()),
        (registry_core::ext::HOST_SCRATCH.into(), true.into()),
        (registry_core::ext::CHANNELS_LAST.into(), true.into()),
    ]);
    let mode = match gpu.mode {
        ComputeMode::Shared => "default",
        ComputeMode::Exclusive => "exclusive-process",
        ComputeMode::Prohibited => "prohibited",
    };
    entry.details.insert("compute_mode".into(), mode.into());
    entry.details.insert("multiprocessors".into(), gpu.multiprocessors.into());
    // NVML reports the host's process ids. With others, the holder may be this very application or
    // an MPS server, and only opening the card can tell.
    let holder = card.and_then(|card| card.holder).filter(|_| facts.machine.has_host_pids);
    if let Some(reason) = diagnosis::unusable(gpu, holder) {
        entry.status = Status::Unavailable(reason);
    }
    entry
}

fn describe(entry: &mut BackendEntry, card: &Card) {
    entry.device_uid = Some(card.uid.clone());
    entry.device_name = entry.device_name.take().or(card.name.clone());
    entry.pci = card.pci.clone();
    entry.device_id = card.device_id;
    entry.compute_class = card.sm.map(|sm| format!("sm_{sm}"));
    entry.mem_total = card.mem_total;
    entry.mem_free = card.mem_free;
    entry.warnings = card.warnings.clone();
    if let Mig::SliceOf(parent) = &card.mig {
        entry.details.insert("mig_parent".into(), parent.as_str().into());
    }
}

/// A card that NVML lists and CUDA doesn't.
fn unshown(card: &Card, mask: Option<&Mask>, any_slice: bool) -> BackendEntry {
    let is_slice = matches!(card.mig, Mig::SliceOf(_));
    let uuid = format!("{}-{}", if is_slice { "MIG" } else { "GPU" }, card.uid);
    let name = card.name.as_deref().unwrap_or("this GPU");
    let mut entry = match mask {
        Some(mask) => hiding(mask.reason(name, Some(&uuid))),
        None if card.mig == Mig::Empty => BackendEntry::unavailable(diagnosis::no_slices()),
        None if any_slice => {
            let message =
                format!("with MIG on, CUDA shows a process only some devices, and not {name}");
            let reason = Reason::new(Cause::Hidden { variable: None, value: None }, message);
            BackendEntry::unavailable(reason.remedy(format!("Set CUDA_VISIBLE_DEVICES={uuid}.")))
        }
        None => BackendEntry::unavailable(
            Reason::failed(format!("NVML lists {name}, and CUDA doesn't"))
                .remedy(diagnosis::CHECK_CARD),
        ),
    };
    describe(&mut entry, card);
    if is_slice {
        // The address is shared with the card's other slices, whose routes must not be hidden.
        entry.pci = None;
    }
    entry
}

fn hiding(reason: Reason) -> BackendEntry {
    let mut entry = BackendEntry::unavailable(reason);
    entry.links.hides_other_routes = true;
    entry
}

fn lost(said: &str) -> BackendEntry {
    let reason = Reason::failed(format!("a card has stopped answering: {said}"));
    BackendEntry::unavailable(reason.remedy(diagnosis::CHECK_CARD))
}

/// Numbers the devices, and adds what they all share.
fn finish(mut entries: Vec<BackendEntry>, facts: &Facts) -> Vec<BackendEntry> {
    for (index, entry) in (0..).zip(&mut entries) {
        entry.device_index = Some(index);
        entry.vendor = Some("NVIDIA".into());
        entry.vendor_id = Some(pci::NVIDIA);
        add_driver(entry, facts);
    }
    entries
}

fn add_driver(entry: &mut BackendEntry, facts: &Facts) {
    entry.api = Some("cuda-driver".into());
    entry.source = Some(Source::new("dlopen", LIBRARY));
    entry.driver_version = (facts.nvml.as_ref().and_then(|nvml| nvml.driver_version.clone()))
        .or_else(|| facts.machine.kernel_version.clone())
        .or_else(|| facts.library.version());
    if let Some(version) = facts.library.cuda_version {
        entry.details.insert("cuda_version".into(), cuda_release(version).into());
    }
    if let Some(file) = facts.library.file() {
        entry.details.insert("library".into(), file.into());
    }
}
