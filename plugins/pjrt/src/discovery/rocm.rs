//! Gives ROCm's devices an identity, so that a card that Vulkan also shows is counted once.

use registry_core::BackendEntry;
use registry_support::system::System;
use registry_support::system::rocm::Masks;

/// PJRT gives a device no UUID or address, but its hardware id is ROCm's device number.
pub fn identify(entries: &mut [BackendEntry], system: &System) {
    let masks = Masks::from_environment();
    let addresses = system.rocm_addresses(&masks);
    let mut local: Vec<_> = entries.iter_mut().filter(|entry| entry.is_ready()).collect();
    match (addresses, &mut local[..]) {
        (Some(addresses), local) if addresses.len() == local.len() => {
            for entry in local {
                let number = entry.details["local_hardware_id"].as_u64();
                entry.pci = number.and_then(|number| addresses.get(number as usize)?.clone());
            }
        }
        // With no word from the kernel, as in WSL2, the only card here is the only one there.
        (None, [only]) if masks == Masks::default() => only.links.consult = vec!["wgpu".into()],
        _ => {}
    }
}
