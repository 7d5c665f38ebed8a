//! The order of routes that would all do, and the reason for it in words.

use std::cmp::Reverse;

use registry_core::{BackendEntry, DeviceType, Execution};

use crate::identity::is_native;
use crate::plugins::kinds::CPU;
use crate::text;

/// Sorts best first. Each field breaks the ties of those above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    score: Reverse<i64>,
    only_reports: bool,
    tier: u8,
    foreign: bool,
    free: Reverse<Option<u64>>,
}

impl Rank {
    pub(super) fn of(entry: &BackendEntry, score: i64, low_power: bool) -> Self {
        let tier = match entry.device_type {
            Some(DeviceType::IntegratedGpu) if low_power => 0,
            Some(DeviceType::DiscreteGpu | DeviceType::Accelerator) => 1,
            Some(DeviceType::VirtualGpu) => 2,
            Some(DeviceType::IntegratedGpu) => 3,
            Some(DeviceType::Cpu) if entry.kind == CPU => 4,
            Some(DeviceType::Cpu) => 5,
            Some(DeviceType::Software) => 7,
            _ => 6,
        };
        Self {
            score: Reverse(score),
            only_reports: entry.execution == Some(Execution::None),
            tier,
            foreign: !is_native(entry),
            free: Reverse(entry.mem_free),
        }
    }
}

/// Why `best` was chosen, given the route that came `next`.
pub(super) fn explain(best: &(Rank, BackendEntry), next: Option<&(Rank, BackendEntry)>) -> String {
    let (rank, entry) = best;
    let what = sort_of(entry);
    let Some((behind, other)) = next else {
        return format!("{what}, and the only usable route that matches");
    };
    let id = &other.id;
    if rank.score != behind.score {
        format!("{what}, which the application's policy scores above {id}")
    } else if rank.only_reports != behind.only_reports {
        format!("{what}, while {id} only reports its device")
    } else if rank.tier != behind.tier {
        let why = if rank.tier == 0 { " for low power" } else { "" };
        format!("{what}, which ranks above {} ({id}){why}", sort_of(other))
    } else if rank.foreign != behind.foreign {
        format!("{what} by its native route, which ranks above {id}")
    } else if let Some(free) = entry.mem_free.filter(|_| rank.free != behind.free) {
        format!("{what} with more free memory ({}) than {id}", text::size(free))
    } else {
        format!("{what}, listed before its equal {id}")
    }
}

fn sort_of(entry: &BackendEntry) -> &'static str {
    match entry.device_type {
        Some(DeviceType::DiscreteGpu) => "a discrete GPU",
        Some(DeviceType::IntegratedGpu) => "an integrated GPU",
        Some(DeviceType::VirtualGpu) => "a virtual GPU",
        Some(DeviceType::Accelerator) => "an accelerator",
        Some(DeviceType::Cpu) if entry.kind == CPU => "the CPU backend",
        Some(DeviceType::Cpu) => "another route to the CPU",
        Some(DeviceType::Software) => "a software adapter",
        _ => "a device of no known type",
    }
}
