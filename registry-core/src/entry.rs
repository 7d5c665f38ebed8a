//! The record of one route to a device.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::{DType, Reason};

/// Capabilities that the host gives a meaning to. A backend may list others.
pub mod caps {
    /// Work is queued, and calls return before it is done.
    pub const ASYNC: &str = "async";
    /// This is the hardware vendor's own route, which `auto` prefers to others.
    pub const NATIVE: &str = "native";
}

/// One route to a device, or one backend that has none, and whether it can compute.
///
/// A backend fills in what it knows. The host sets `id`, `kind`, `plugin` and `isolation`. A figure
/// that isn't known is `None`, never an estimate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct BackendEntry {
    /// `KIND[.LABEL][:INDEX]`, such as `cuda:0` or `pjrt.cpu:1`.
    pub id: String,
    /// The backend, such as `cuda`.
    pub kind: String,
    /// The interface that the backend drives.
    pub api: Option<String>,
    /// The interface beneath `api`, where there is one.
    pub transport: Option<String>,
    /// The device's number within its driver.
    pub device_index: Option<u32>,
    /// The device's UUID, in lower case with hyphens and no prefix.
    pub device_uid: Option<String>,
    /// The PCI address, as `0000:00:06.0`.
    pub pci: Option<String>,
    /// The device's name.
    pub device_name: Option<String>,
    /// The vendor's name.
    pub vendor: Option<String>,
    /// The vendor's PCI id.
    pub vendor_id: Option<u32>,
    /// The model's PCI id.
    pub device_id: Option<u32>,
    /// What sort of hardware this is.
    pub device_type: Option<DeviceType>,
    /// Bytes of memory.
    pub mem_total: Option<u64>,
    /// Bytes that were free at discovery.
    pub mem_free: Option<u64>,
    /// Whose memory that is.
    pub mem_kind: Option<MemKind>,
    /// The instruction set, such as `sm_90`.
    pub compute_class: Option<String>,
    /// The driver's version.
    pub driver_version: Option<String>,
    /// How much of the op library the route runs.
    pub execution: Option<Execution>,
    /// Capabilities; see [`caps`].
    pub caps: Vec<String>,
    /// The dtypes that the route computes with.
    #[serde(deserialize_with = "known_dtypes")]
    pub dtypes: Vec<DType>,
    /// Ops of the backend's own, such as `acme.fft`.
    pub own_ops: Vec<String>,
    /// The route's limits, by name.
    pub limits: Map<String, Value>,
    /// What only this backend knows.
    pub details: Map<String, Value>,
    /// Signs of failing hardware, which make a health check fail.
    pub warnings: Vec<String>,
    /// Where the driver came from.
    pub source: Option<Source>,
    /// The plugin's file, or `None` for a linked backend.
    pub plugin: Option<String>,
    /// How the route was probed.
    pub isolation: Option<Isolation>,
    /// Whether it can compute.
    pub status: Status,
    /// How it relates to other backends' entries. The host applies these and clears them.
    #[serde(skip_serializing_if = "Links::is_empty")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    pub links: Links,
}

fn known_dtypes<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<DType>, D::Error> {
    let names = Vec::<String>::deserialize(input)?;
    Ok(names.iter().filter_map(|name| DType::from_name(name)).collect())
}

impl BackendEntry {
    /// A device that is ready, and runs all four primitives.
    pub fn ready(index: u32, name: impl Into<String>, device_type: DeviceType) -> Self {
        Self {
            device_index: Some(index),
            device_name: Some(name.into()),
            device_type: Some(device_type),
            execution: Some(Execution::Full),
            ..Self::default()
        }
    }

    /// Something that can't compute.
    pub fn unavailable(reason: Reason) -> Self {
        Self { status: Status::Unavailable(reason), ..Self::default() }
    }

    /// Whether the route is ready.
    pub fn is_ready(&self) -> bool {
        self.status == Status::Ready
    }

    /// Why the route is unavailable, if it is.
    pub fn reason(&self) -> Option<&Reason> {
        match &self.status {
            Status::Ready => None,
            Status::Unavailable(reason) => Some(reason),
        }
    }

    /// What tells this device from others.
    pub fn identity(&self) -> Identity {
        Identity {
            index: self.device_index,
            uid: self.device_uid.clone(),
            pci: self.pci.clone(),
            vendor_id: self.vendor_id,
            device_id: self.device_id,
            name: self.device_name.clone(),
        }
    }
}

/// What finds a device again. Indexes can change between a probe and an open, so match on `uid`,
/// else on `pci`, and on `index` only where there is neither.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Identity {
    /// The device's number within its driver when it was probed.
    pub index: Option<u32>,
    /// Its UUID.
    pub uid: Option<String>,
    /// Its PCI address.
    pub pci: Option<String>,
    /// Its vendor's PCI id.
    pub vendor_id: Option<u32>,
    /// Its model's PCI id.
    pub device_id: Option<u32>,
    /// Its name.
    pub name: Option<String>,
}

/// What an entry says about other backends' entries, so that the host needs no vendor knowledge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Links {
    /// The id of an entry for the same hardware. This entry takes the identity and memory figures
    /// that it lacks from that one.
    pub same_as: Option<String>,
    /// This entry is hidden, and so is every other route to its device. On an entry with no UUID
    /// or PCI address, that means every device of its `vendor_id` that its backend doesn't list.
    pub hides_other_routes: bool,
    /// Kinds whose entries may hide this one or lend it an identity. The host probes them before
    /// it trusts this entry. If this entry has no UUID or PCI address and is its driver's only one,
    /// it takes the identity of the only device of its vendor that they list.
    pub consult: Vec<String>,
    /// Why this entry is unavailable unless a kind in `consult` lists its device. It keeps a mask in
    /// force when the backend that would apply it is broken or not installed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unless_listed: Option<Reason>,
}

// A `Reason` lacks `Eq` only for the seconds of a deadline, which are never NaN.
impl Eq for Links {}

impl Links {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Whether a route can compute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "state", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Status {
    /// It can.
    #[default]
    Ready,
    /// It can't.
    Unavailable(Reason),
}

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DeviceType {
    /// A GPU with memory of its own.
    DiscreteGpu,
    /// A GPU that shares the system's memory.
    IntegratedGpu,
    /// A GPU that a hypervisor presents.
    VirtualGpu,
    /// A TPU, NPU or the like.
    Accelerator,
    /// The host's processors.
    Cpu,
    /// A GPU imitated on the host's processors.
    Software,
    /// Anything else.
    #[serde(other)]
    Other,
}

/// Whose memory a device computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MemKind {
    /// Its own.
    Discrete,
    /// The system's.
    Unified,
    /// A kind that this release doesn't know.
    #[serde(other)]
    Other,
}

/// How much of the op library a route runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Execution {
    /// The four primitives, and so everything.
    Full,
    /// Nothing: it only reports devices.
    None,
    /// Only the ops that it claims.
    #[serde(other)]
    Partial,
}

/// How a route was probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Isolation {
    /// In the application's own process.
    None,
    /// In a child process.
    #[serde(other)]
    Process,
}

/// Where a driver came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Source {
    /// How it was found, such as `dlopen` or `built-in`.
    pub kind: String,
    /// The file or setting involved.
    #[serde(default)]
    pub detail: String,
}

impl Source {
    /// A source of this kind.
    pub fn new(kind: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { kind: kind.into(), detail: detail.into() }
    }
}
