//! Opens the device of a chosen entry.

use registry_core::{BackendEntry, Execution, Reason};

use super::Snapshot;
use crate::discovery::faults::presentable;
use crate::select::only_reports;
use crate::{Device, OpenOptions, isolated};

pub(crate) fn open_entry(
    snapshot: &Snapshot,
    entry: &BackendEntry,
    options: &OpenOptions,
) -> Result<Device, Reason> {
    let computes = entry.execution != Some(Execution::None);
    let Some(route) = snapshot.route(entry).filter(|_| computes) else {
        return Err(only_reports(&entry.id));
    };
    let opened = if options.isolate || route.isolated_only {
        isolated::open(&route, options, &snapshot.discovery.prober)
    } else {
        route.open_here(options).map(|handle| (handle, None))
    };
    let (handle, worker_pid) = opened.map_err(|reason| presentable(&reason))?;
    Ok(Device::hosted(entry.clone(), handle, options, worker_pid))
}
