//! Opens the device of a chosen entry.

use registry_core::loader::DeviceHandle;
use registry_core::{BackendEntry, Execution, Reason};

use super::Snapshot;
use crate::discovery::faults::presentable;
use crate::discovery::probe::{Prober, no_worker};
use crate::discovery::route::Route;
use crate::select::unmet;
use crate::{Device, OpenOptions};

pub(crate) fn open_entry(
    snapshot: &Snapshot,
    entry: &BackendEntry,
    options: &OpenOptions,
) -> Result<Device, Reason> {
    let id = &entry.id;
    let computes = entry.execution != Some(Execution::None);
    let Some(route) = snapshot.route(entry).filter(|_| computes) else {
        return Err(unmet("execution", format!("{id} only reports its device, and runs no ops")));
    };
    let handle = if options.isolate || route.isolated_only {
        open_isolated(&route, options, &snapshot.discovery.prober)
    } else {
        route.open_here(options)
    };
    Ok(Device::new(entry.clone(), handle.map_err(|reason| presentable(&reason))?, options))
}

/// Opens the device in a worker of its own.
fn open_isolated(
    route: &Route,
    _options: &OpenOptions,
    prober: &Prober,
) -> Result<DeviceHandle, Reason> {
    prober.programs.serving(&route.origin).ok_or_else(|| no_worker(&route.origin))?;
    let message = format!("the worker can't host a device of {}", route.origin);
    Err(unmet("isolation", message))
}
