//! Systems other than Linux, through `sysinfo`.

use sysinfo::CpuRefreshKind;

use super::{Memory, Processor, Ticks, vendor_name};

#[derive(Clone, Debug)]
pub struct System;

impl System {
    pub fn new(_machine: &registry_support::system::System) -> Self {
        Self
    }

    pub fn processor(&self) -> Processor {
        let mut system = sysinfo::System::new();
        system.refresh_cpu_list(CpuRefreshKind::nothing());
        let known = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        system.cpus().first().map_or_else(Processor::default, |cpu| Processor {
            model: known(cpu.brand()),
            vendor: known(vendor_name(cpu.vendor_id())),
        })
    }

    pub fn memory(&self) -> Memory {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        let total = Some(system.total_memory()).filter(|&total| total > 0);
        let free = total.map(|total| system.available_memory().min(total));
        Memory { total, free, cgroup_limit: None }
    }

    pub(super) fn ticks(&self) -> Option<Ticks> {
        None
    }

    pub(super) fn clock_mhz(&self) -> Option<f64> {
        None
    }

    pub(super) fn temperature_celsius(&self) -> Option<f64> {
        None
    }
}
