//! Version 1 of the binary interface. Nothing in this file may change, names included: the layout
//! check would refuse every plugin already built. Add an extension with a new name instead.
//!
//! Text is JSON. An error is the JSON of a `Reason` from a factory, and of a `DeviceError` from a
//! device. A `Handle` points to a value that only the side which made it can read.

// What the derive macros of `abi_stable` expand to.
#![allow(non_local_definitions, unused_braces, non_camel_case_types, missing_docs)]
#![allow(clippy::undocumented_unsafe_blocks)]

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{ROption, RResult, RSlice, RSliceMut, RStr, RString};
use abi_stable::type_layout::TypeLayout;
use abi_stable::{StableAbi, declare_root_module_statics};

pub type Handle = *const ();
pub type Outcome<T> = RResult<T, RString>;

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = RootRef)))]
pub struct Root {
    /// Takes the JSON of a `HostConfig`.
    #[sabi(last_prefix_field)]
    pub create: extern "C" fn(host: &'static HostTable, config: RStr<'_>) -> Outcome<RawFactory>,
}

impl RootModule for RootRef {
    declare_root_module_statics! {RootRef}
    const BASE_NAME: &'static str = "registry_plugin";
    const NAME: &'static str = "registry_plugin";
    const VERSION_STRINGS: VersionStrings = VersionStrings::new("1.0.0");
}

#[repr(C)]
#[derive(StableAbi)]
pub struct HostTable {
    /// Levels run from 1, an error, to 5, a trace.
    pub log: extern "C" fn(level: u8, target: RStr<'_>, message: RStr<'_>),
    /// The highest level that is worth sending, or 0.
    pub log_level: extern "C" fn() -> u8,
    pub extension: extern "C" fn(name: RStr<'_>) -> ROption<RawExtension>,
}

/// A table of functions, and its layout for the other side to check before it calls one.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct RawExtension {
    pub layout: &'static TypeLayout,
    pub table: Handle,
}

#[repr(C)]
#[derive(StableAbi)]
pub struct RawFactory {
    pub this: Handle,
    pub table: &'static FactoryTable,
}

#[repr(C)]
#[derive(StableAbi)]
pub struct FactoryTable {
    pub drivers: unsafe extern "C" fn(this: Handle) -> Outcome<RString>,
    pub discover: unsafe extern "C" fn(this: Handle, driver: RStr<'_>) -> Outcome<RString>,
    pub open: unsafe extern "C" fn(this: Handle, request: RStr<'_>) -> Outcome<RawDevice>,
    pub extension: unsafe extern "C" fn(this: Handle, name: RStr<'_>) -> ROption<RawExtension>,
    pub drop: unsafe extern "C" fn(this: Handle),
}

#[repr(C)]
#[derive(StableAbi)]
pub struct RawDevice {
    pub this: Handle,
    pub table: &'static DeviceTable,
}

#[repr(C)]
#[derive(StableAbi)]
pub struct DeviceTable {
    /// `dtype` is its name.
    pub alloc: unsafe extern "C" fn(this: Handle, dtype: RStr<'_>, len: usize) -> Outcome<Handle>,
    pub drop_buffer: unsafe extern "C" fn(buffer: Handle),
    pub write: unsafe extern "C" fn(
        this: Handle,
        buffer: Handle,
        offset: usize,
        data: RSlice<'_, u8>,
    ) -> Outcome<()>,
    pub read: unsafe extern "C" fn(
        this: Handle,
        buffer: Handle,
        offset: usize,
        into: RSliceMut<'_, u8>,
    ) -> Outcome<()>,
    pub prepare: unsafe extern "C" fn(
        this: Handle,
        op: RStr<'_>,
        attachment: ROption<RSlice<'_, u8>>,
    ) -> Outcome<RawKernel>,
    pub drop_kernel: unsafe extern "C" fn(kernel: Handle),
    pub submit:
        unsafe extern "C" fn(this: Handle, dispatches: RSlice<'_, RawDispatch<'_>>) -> Outcome<()>,
    pub wait: unsafe extern "C" fn(this: Handle, nanoseconds: ROption<u64>) -> Outcome<bool>,
    pub notify: unsafe extern "C" fn(this: Handle, done: RawCallback),
    pub extension: unsafe extern "C" fn(this: Handle, name: RStr<'_>) -> ROption<RawExtension>,
    pub drop: unsafe extern "C" fn(this: Handle),
}

#[repr(C)]
#[derive(StableAbi)]
pub struct RawKernel {
    pub this: Handle,
    /// What `Prepared` says besides the kernel.
    pub info: RString,
}

#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct RawOperand<'a> {
    pub buffer: Handle,
    pub offset: usize,
    pub shape: RSlice<'a, usize>,
    pub strides: RSlice<'a, isize>,
}

#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct RawDispatch<'a> {
    pub kernel: Handle,
    pub inputs: RSlice<'a, RawOperand<'a>>,
    pub outputs: RSlice<'a, RawOperand<'a>>,
    pub scalars: RSlice<'a, u64>,
}

/// A function to be called exactly once, on any thread.
#[repr(C)]
#[derive(StableAbi)]
pub struct RawCallback {
    pub this: Handle,
    pub call: unsafe extern "C" fn(this: Handle),
}

/// The device extension `graph`. There is one attachment for each op.
#[repr(C)]
#[derive(StableAbi)]
pub struct GraphTable {
    pub compile: unsafe extern "C" fn(
        this: Handle,
        graph: RStr<'_>,
        attachments: RSlice<'_, ROption<RSlice<'_, u8>>>,
    ) -> Outcome<Handle>,
}

/// The device extension `metrics`.
#[repr(C)]
#[derive(StableAbi)]
pub struct DeviceMetricsTable {
    pub sample: unsafe extern "C" fn(this: Handle) -> Outcome<RString>,
}

/// The factory extension `metrics`. Its errors are those of a device.
#[repr(C)]
#[derive(StableAbi)]
pub struct FactoryMetricsTable {
    pub sample: unsafe extern "C" fn(
        this: Handle,
        driver: RStr<'_>,
        identity: RStr<'_>,
    ) -> Outcome<RString>,
}

/// The device extension `pool`.
#[repr(C)]
#[derive(StableAbi)]
pub struct PoolTable {
    pub trim: unsafe extern "C" fn(this: Handle) -> Outcome<()>,
}

/// The device extension `pinned`.
#[repr(C)]
#[derive(StableAbi)]
pub struct PinnedTable {
    pub alloc_host: unsafe extern "C" fn(this: Handle, bytes: usize) -> Outcome<RawHostBuffer>,
    pub pin: unsafe extern "C" fn(this: Handle, start: *mut u8, len: usize) -> Outcome<RawCallback>,
}

#[repr(C)]
#[derive(StableAbi)]
pub struct RawHostBuffer {
    pub start: *mut u8,
    pub len: usize,
    pub free: RawCallback,
}

/// The device extension `native-handle`.
#[repr(C)]
#[derive(StableAbi)]
pub struct NativeHandleTable {
    pub queue: unsafe extern "C" fn(this: Handle) -> Outcome<RString>,
    pub address: unsafe extern "C" fn(this: Handle, buffer: Handle) -> Outcome<u64>,
    pub import: unsafe extern "C" fn(
        this: Handle,
        address: u64,
        dtype: RStr<'_>,
        len: usize,
        release: RawCallback,
    ) -> Outcome<Handle>,
    pub precede: unsafe extern "C" fn(this: Handle, stream: u64) -> Outcome<()>,
}

pub const GRAPH: &str = "graph";
pub const METRICS: &str = "metrics";
pub const POOL: &str = "pool";
pub const PINNED: &str = "pinned";
pub const NATIVE_HANDLE: &str = "native-handle";
