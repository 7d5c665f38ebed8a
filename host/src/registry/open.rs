//! Opens the device of a chosen entry.

use registry_core::{BackendEntry, Execution, Reason};

use super::Snapshot;
use crate::discovery::faults::presentable;
use crate::select::unmet;
use crate::{Device, OpenOptions, isolated};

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
    let opened = if options.isolate || route.isolated_only {
        isolated::open(&route, options, &snapshot.discovery.prober)
    } else {
        route.open_here(options).map(|handle| (handle, None))
    };
    let (handle, worker_pid) = opened.map_err(|reason| presentable(&reason))?;
    Ok(Device::hosted(entry.clone(), handle, options, worker_pid))
}
