//! What a library says about itself and its devices. Any of it may be unimplemented.

use pjrt_sys as sys;
use registry_core::json::{Map, Value};

use super::values::{attributes, list, text};
use super::{Api, Client, Device, Version};

/// Makes a query about one handle, and gives `None` if it fails.
macro_rules! ask {
    ($api:expr, $handle:ident, $entry:ident, $args:ident) => {
        call!($api, $entry, $args { $handle }).ok()
    };
}

/// A client's platform.
#[derive(Clone, Debug)]
pub struct Platform {
    pub api_version: Version,
    pub name: Option<String>,
    pub version: Option<String>,
    pub attributes: Option<Map<String, Value>>,
}

/// A device.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// Its number among the devices of all processes.
    pub id: Option<i32>,
    pub process_index: Option<i32>,
    pub kind: Option<String>,
    pub text: Option<String>,
    pub debug_text: Option<String>,
    pub attributes: Option<Map<String, Value>>,
    pub addressable: Option<bool>,
    pub local_hardware_id: Option<i32>,
    pub memories: Option<Vec<Memory>>,
    pub default_memory: Option<Memory>,
    pub stats: MemoryStats,
}

/// A memory that a device can address.
#[derive(Clone, Debug)]
pub struct Memory {
    pub id: Option<i32>,
    pub kind: Option<String>,
    pub kind_id: Option<i32>,
    pub text: Option<String>,
}

macro_rules! memory_stats {
    ($($field:ident if $is_set:ident,)*) => {
        /// The figures of a device's allocator.
        #[derive(Clone, Copy, Debug, Default)]
        pub struct MemoryStats {
            pub bytes_in_use: Option<u64>,
            $(pub $field: Option<u64>,)*
        }

        impl MemoryStats {
            fn read(stats: sys::PJRT_Device_MemoryStats_Args) -> Self {
                Self {
                    bytes_in_use: stats.bytes_in_use.try_into().ok(),
                    $($field: stats.$field.try_into().ok().filter(|_| stats.$is_set),)*
                }
            }

            /// Every figure, by PJRT's name for it.
            pub fn named(&self) -> Vec<(&'static str, Option<u64>)> {
                vec![("bytes_in_use", self.bytes_in_use), $((stringify!($field), self.$field),)*]
            }
        }
    };
}

memory_stats! {
    peak_bytes_in_use if peak_bytes_in_use_is_set,
    num_allocs if num_allocs_is_set,
    largest_alloc_size if largest_alloc_size_is_set,
    bytes_limit if bytes_limit_is_set,
    bytes_reserved if bytes_reserved_is_set,
    peak_bytes_reserved if peak_bytes_reserved_is_set,
    bytes_reservable_limit if bytes_reservable_limit_is_set,
    largest_free_block_bytes if largest_free_block_bytes_is_set,
    pool_bytes if pool_bytes_is_set,
    peak_pool_bytes if peak_pool_bytes_is_set,
}

impl MemoryStats {
    /// Bytes left under the allocator's limit.
    pub fn free(&self) -> Option<u64> {
        Some(self.bytes_limit?.saturating_sub(self.bytes_in_use?))
    }
}

impl Client {
    pub fn platform(&self) -> Platform {
        let (api, client) = (self.api, self.raw);
        // SAFETY: the client is live, and what the calls point to is copied at once.
        unsafe {
            Platform {
                api_version: api.version(),
                name: ask!(api, client, PJRT_Client_PlatformName, PJRT_Client_PlatformName_Args)
                    .map(|got| text(got.platform_name, got.platform_name_size)),
                version: ask!(
                    api,
                    client,
                    PJRT_Client_PlatformVersion,
                    PJRT_Client_PlatformVersion_Args
                )
                .map(|got| text(got.platform_version, got.platform_version_size)),
                attributes: call!(api, PJRT_Plugin_Attributes, PJRT_Plugin_Attributes_Args {})
                    .ok()
                    .map(|got| attributes(got.attributes, got.num_attributes)),
            }
        }
    }
}

impl Device {
    pub fn describe(&self) -> Description {
        let (api, device) = (self.client.api, self.raw);
        // SAFETY: the device is live, and owns its description and its memories.
        unsafe {
            let basics =
                ask!(api, device, PJRT_Device_GetDescription, PJRT_Device_GetDescription_Args)
                    .filter(|got| !got.device_description.is_null())
                    .map(|got| basics(api, got.device_description));
            let memories = ask!(
                api,
                device,
                PJRT_Device_AddressableMemories,
                PJRT_Device_AddressableMemories_Args
            )
            .map(|got| list(got.memories, got.num_memories));
            Description {
                addressable: ask!(
                    api,
                    device,
                    PJRT_Device_IsAddressable,
                    PJRT_Device_IsAddressable_Args
                )
                .map(|got| got.is_addressable),
                local_hardware_id: ask!(
                    api,
                    device,
                    PJRT_Device_LocalHardwareId,
                    PJRT_Device_LocalHardwareId_Args
                )
                .map(|got| got.local_hardware_id)
                .filter(|&id| id >= 0),
                memories: memories
                    .map(|all| all.iter().filter_map(|&one| memory(api, one)).collect()),
                default_memory: ask!(
                    api,
                    device,
                    PJRT_Device_DefaultMemory,
                    PJRT_Device_DefaultMemory_Args
                )
                .and_then(|got| memory(api, got.memory)),
                stats: self.memory_stats(),
                ..basics.unwrap_or_default()
            }
        }
    }

    pub fn memory_stats(&self) -> MemoryStats {
        let (api, device) = (self.client.api, self.raw);
        // SAFETY: the device is live.
        unsafe { ask!(api, device, PJRT_Device_MemoryStats, PJRT_Device_MemoryStats_Args) }
            .map(MemoryStats::read)
            .unwrap_or_default()
    }
}

/// # Safety
///
/// The description is a live one of this library.
unsafe fn basics(api: &Api, device_description: *mut sys::PJRT_DeviceDescription) -> Description {
    macro_rules! get {
        ($entry:ident, $args:ident) => {
            ask!(api, device_description, $entry, $args)
        };
    }
    // SAFETY: the caller's promise, and what the calls point to is copied at once.
    unsafe {
        Description {
            id: get!(PJRT_DeviceDescription_Id, PJRT_DeviceDescription_Id_Args).map(|got| got.id),
            process_index: get!(
                PJRT_DeviceDescription_ProcessIndex,
                PJRT_DeviceDescription_ProcessIndex_Args
            )
            .map(|got| got.process_index),
            kind: get!(PJRT_DeviceDescription_Kind, PJRT_DeviceDescription_Kind_Args)
                .map(|got| text(got.device_kind, got.device_kind_size)),
            text: get!(PJRT_DeviceDescription_ToString, PJRT_DeviceDescription_ToString_Args)
                .map(|got| text(got.to_string, got.to_string_size)),
            debug_text: get!(
                PJRT_DeviceDescription_DebugString,
                PJRT_DeviceDescription_DebugString_Args
            )
            .map(|got| text(got.debug_string, got.debug_string_size)),
            attributes: get!(
                PJRT_DeviceDescription_Attributes,
                PJRT_DeviceDescription_Attributes_Args
            )
            .map(|got| attributes(got.attributes, got.num_attributes)),
            ..Description::default()
        }
    }
}

/// # Safety
///
/// The memory is null, or a live one of this library.
unsafe fn memory(api: &Api, memory: *mut sys::PJRT_Memory) -> Option<Memory> {
    // SAFETY: the caller's promise, and what the calls point to is copied at once.
    (!memory.is_null()).then(|| unsafe {
        Memory {
            id: ask!(api, memory, PJRT_Memory_Id, PJRT_Memory_Id_Args).map(|got| got.id),
            kind: ask!(api, memory, PJRT_Memory_Kind, PJRT_Memory_Kind_Args)
                .map(|got| text(got.kind, got.kind_size)),
            kind_id: ask!(api, memory, PJRT_Memory_Kind_Id, PJRT_Memory_Kind_Id_Args)
                .map(|got| got.kind_id),
            text: ask!(api, memory, PJRT_Memory_ToString, PJRT_Memory_ToString_Args)
                .map(|got| text(got.to_string, got.to_string_size)),
        }
    })
}
