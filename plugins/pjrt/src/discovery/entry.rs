//! The entry of one device.

use registry_core::json::{Map, Value, json};
use registry_core::{BackendEntry, Cause, DType, DeviceType, MemKind, Reason, Status, caps};

use super::{Family, Library};
use crate::api::{Description, Memory, Platform};

pub fn entry(
    library: &Library,
    platform: &Platform,
    index: u32,
    device: &Description,
) -> BackendEntry {
    let family = library.family(platform);
    let (device_type, mem_kind) = match family {
        Family::Cpu => (DeviceType::Cpu, Some(MemKind::Unified)),
        Family::Cuda | Family::Rocm | Family::Gpu => (DeviceType::DiscreteGpu, None),
        Family::Tpu => (DeviceType::Accelerator, Some(MemKind::Discrete)),
        Family::Unknown => (DeviceType::Other, None),
    };
    let name = device.kind.clone().or_else(|| platform.name.clone());
    let mut entry =
        BackendEntry::ready(index, name.unwrap_or_else(|| "PJRT device".into()), device_type);
    entry.api = Some("pjrt".into());
    entry.mem_kind = mem_kind;
    entry.driver_version = Some(platform.api_version.to_string());
    entry.caps = vec![caps::ASYNC.into()];
    entry.dtypes = DType::STORED.iter().copied().filter(|&dtype| family.has(dtype)).collect();
    entry.source = Some(library.source.clone());
    entry.details = details(platform, device);

    let vendor = match family {
        Family::Cuda => Some(("NVIDIA", 0x10de)),
        Family::Rocm => Some(("AMD", 0x1002)),
        Family::Tpu => Some(("Google", 0x1ae0)),
        _ => None,
    };
    entry.vendor = vendor.map(|(name, _)| name.into());
    entry.vendor_id = vendor.map(|(_, id)| id);
    let capability =
        device.attributes.as_ref().and_then(|all| all.get("compute_capability")?.as_str());
    entry.compute_class = capability.map(|capability| match family {
        Family::Cuda => format!("sm_{}", capability.replace('.', "")),
        _ => capability.to_owned(),
    });
    // A GPU allocator's limit is a share of the card, and it sees no other process.
    if !family.is_gpu() {
        (entry.mem_total, entry.mem_free) = (device.stats.bytes_limit, device.stats.free());
    }

    if device.addressable == Some(false) {
        let message = format!("device {index} of {library} belongs to another process");
        let reason = Reason::new(Cause::NoDevice {}, message)
            .remedy("Use it from the process that its process_index names.");
        entry.status = Status::Unavailable(reason);
    } else if family == Family::Cuda {
        // PJRT has no UUID or address for a device, but its hardware id is the CUDA ordinal.
        entry.links.same_as = device.local_hardware_id.map(|ordinal| format!("cuda:{ordinal}"));
        entry.links.consult = vec!["cuda".into()];
    }
    entry
}

fn details(platform: &Platform, device: &Description) -> Map<String, Value> {
    let memory = |memory: &Memory| json!({"id": memory.id, "kind": memory.kind, "kind_id": memory.kind_id, "description": memory.text});
    let memories = device.memories.as_ref().map(|all| all.iter().map(memory).collect::<Vec<_>>());
    let details = [
        ("api_version", json!(platform.api_version.to_string())),
        ("platform_name", json!(platform.name)),
        ("platform_version", json!(platform.version)),
        ("plugin_attributes", json!(platform.attributes)),
        ("device_kind", json!(device.kind)),
        ("description", json!(device.text)),
        ("debug_description", json!(device.debug_text)),
        ("attributes", json!(device.attributes)),
        ("addressable", json!(device.addressable)),
        ("process_index", json!(device.process_index)),
        ("global_id", json!(device.id)),
        ("local_hardware_id", json!(device.local_hardware_id)),
        ("memories", json!(memories)),
        ("default_memory", json!(device.default_memory.as_ref().map(memory))),
        ("memory_stats", device.stats.named().into_iter().collect()),
    ];
    details.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}
