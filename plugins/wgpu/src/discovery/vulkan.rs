//! Asks Vulkan for what wgpu doesn't pass on. Each query is `None` for an adapter of another API.

use std::ffi::CStr;

use ash::vk;
use wgpu::hal::api::Vulkan;

use super::adapter::Facts;

/// Why the Vulkan loader can't be loaded, if it can't.
pub fn loader_error() -> Option<String> {
    // SAFETY: this is the library that wgpu loads, and nothing from it outlives the entry.
    unsafe { ash::Entry::load() }.err().map(|error| error.to_string())
}

/// A physical device of Vulkan 1.1 or later, which has the queries that take extension structs.
struct Physical<'a> {
    instance: &'a ash::Instance,
    handle: vk::PhysicalDevice,
    version: u32,
    supports: &'a dyn Fn(&CStr) -> bool,
}

fn with_physical<T>(adapter: &wgpu::Adapter, ask: impl FnOnce(Physical<'_>) -> T) -> Option<T> {
    // SAFETY: the handles are only queried, while the guard keeps them alive.
    let hal = unsafe { adapter.as_hal::<Vulkan>() }?;
    let (shared, capabilities) = (hal.shared_instance(), hal.physical_device_capabilities());
    let version = capabilities.properties().api_version;
    (version.min(shared.instance_api_version()) >= vk::API_VERSION_1_1).then(|| {
        ask(Physical {
            instance: shared.raw_instance(),
            handle: hal.raw_physical_device(),
            version,
            supports: &|name| capabilities.supports_extension(name),
        })
    })
}

pub fn facts(adapter: &wgpu::Adapter) -> Option<Facts> {
    with_physical(adapter, |device| {
        let mut ids = vk::PhysicalDeviceIDProperties::default();
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
        let mut driver = vk::PhysicalDeviceDriverProperties::default();
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
        let names_driver = device.version >= vk::API_VERSION_1_2
            || (device.supports)(ash::khr::driver_properties::NAME);
        if names_driver {
            properties = properties.push_next(&mut driver);
        }
        if (device.supports)(ash::nv::shader_sm_builtins::NAME) {
            properties = properties.push_next(&mut nvidia);
        }
        if (device.supports)(ash::amd::shader_core_properties2::NAME) {
            properties = properties.push_next(&mut amd);
        }
        // SAFETY: the device is live, and supports every struct in the chain.
        unsafe { device.instance.get_physical_device_properties2(device.handle, &mut properties) };

        let version = [vk::api_version_major, vk::api_version_minor, vk::api_version_patch];
        let units = nvidia.shader_sm_count.max(amd.active_compute_unit_count);
        Facts {
            uuid: uuid_text(ids.device_uuid),
            api_version: Some(version.map(|part| part(device.version).to_string()).join(".")),
            compute_units: (units > 0).then_some(units),
            // wgpu makes the same exception, as MoltenVK is the only way to Vulkan on macOS.
            is_nonconformant: names_driver
                && driver.conformance_version.major == 0
                && driver.driver_id != vk::DriverId::MOLTENVK,
        }
    })
}

/// A driver with no UUID to give leaves zeros, which would make all such devices look like one.
fn uuid_text(bytes: [u8; 16]) -> Option<String> {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
    (bytes != [0; 16]).then(|| groups.join("-"))
}

/// The size of the largest device-local heap, and how much more of it this process could use.
pub fn main_heap(adapter: &wgpu::Adapter) -> Option<(u64, Option<u64>)> {
    with_physical(adapter, |device| {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut memory = vk::PhysicalDeviceMemoryProperties2::default();
        let has_budget = (device.supports)(ash::ext::memory_budget::NAME);
        if has_budget {
            memory = memory.push_next(&mut budget);
        }
        // SAFETY: the device is live, and supports every struct in the chain.
        unsafe {
            device.instance.get_physical_device_memory_properties2(device.handle, &mut memory)
        };

        let memory = memory.memory_properties;
        let heaps = memory.memory_heaps.iter().take(memory.memory_heap_count as usize).enumerate();
        let (at, heap) = heaps
            .filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
            .max_by_key(|(_, heap)| heap.size)?;
        let free = budget.heap_budget[at].saturating_sub(budget.heap_usage[at]);
        Some((heap.size, has_budget.then_some(free)))
    })?
}
