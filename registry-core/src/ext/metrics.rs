//! The `metrics` extension.

use serde::{Deserialize, Serialize};

use crate::{BackendFactory, Device, DeviceError, Driver, Identity};

/// A backend that can watch a device without opening it.
pub trait FactoryMetrics: BackendFactory {
    /// Reads the device's current figures, making no context on it.
    fn sample(&self, driver: &Driver, identity: &Identity) -> Result<Metrics, DeviceError>;
}

/// An open device that reports on itself.
pub trait DeviceMetrics: Device {
    /// Reads the current figures, without waiting for queued work.
    fn sample(&self) -> Result<Metrics, DeviceError>;
}

/// One reading of a device. A figure that isn't known is `None`, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Metrics {
    /// Bytes of memory.
    pub mem_total: Option<u64>,
    /// Bytes in use by all processes.
    pub mem_used: Option<u64>,
    /// Bytes free.
    pub mem_free: Option<u64>,
    /// Bytes in this open device's live buffers.
    pub pool_used: Option<u64>,
    /// Bytes that it keeps for reuse.
    pub pool_cached: Option<u64>,
    /// The most that `pool_used` has been.
    pub pool_peak: Option<u64>,
    /// Kernels that it has compiled.
    pub kernels_compiled: Option<u64>,
    /// The share of recent time that the device was busy, from 0 to 1.
    pub utilization: Option<f64>,
    /// Its temperature.
    pub temperature_celsius: Option<f64>,
    /// Its power draw.
    pub power_watts: Option<f64>,
    /// The clock of its compute units.
    pub clock_mhz: Option<f64>,
    /// The clock of its memory.
    pub memory_clock_mhz: Option<f64>,
    /// What it receives over PCIe.
    pub pcie_rx_bytes_per_second: Option<u64>,
    /// What it sends over PCIe.
    pub pcie_tx_bytes_per_second: Option<u64>,
}
