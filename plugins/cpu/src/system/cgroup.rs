//! The memory limits of this process's control groups.

use std::path::Path;

use super::linux::{field, number, read};

pub struct Limit {
    pub total: u64,
    pub free: Option<u64>,
}

/// Where one version of the memory controller keeps its figures.
struct Controller {
    /// Its name in `/proc/self/cgroup`.
    name: &'static str,
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    reclaimable: [&'static str; 2],
}

const CONTROLLERS: [Controller; 2] = [
    Controller {
        name: "",
        mount: "sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: ["inactive_file", "active_file"],
    },
    Controller {
        name: "memory",
        mount: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: ["total_inactive_file", "total_active_file"],
    },
];

/// Version 1 spells "no limit" as a number just under 2⁶³.
const UNLIMITED: u64 = 1 << 62;

/// The limit of each group that has one, from this process's own up to the mount. A container may
/// see its own group at the mount, and none of the folders below it.
pub fn limits(root: &Path) -> Vec<Limit> {
    let membership = read(&root.join("proc/self/cgroup"));
    let mut limits = Vec::new();
    for controller in &CONTROLLERS {
        let mount = root.join(controller.mount);
        let groups = Path::new(controller.group(&membership).unwrap_or_default()).ancestors();
        limits.extend(groups.filter_map(|group| controller.limit(&mount.join(group))));
    }
    limits
}

impl Controller {
    fn group<'a>(&self, membership: &'a str) -> Option<&'a str> {
        membership.lines().find_map(|line| {
            let (names, path) = line.split_once(':')?.1.split_once(':')?;
            names.split(',').any(|name| name == self.name).then(|| path.trim_start_matches('/'))
        })
    }

    fn limit(&self, group: &Path) -> Option<Limit> {
        let total = number(&group.join(self.limit)).filter(|&limit| limit < UNLIMITED)?;
        let stat = read(&group.join("memory.stat"));
        let cache = self.reclaimable.iter().filter_map(|key| field(&stat, key));
        let used = number(&group.join(self.usage)).map(|all| cache.fold(all, u64::saturating_sub));
        Some(Limit { total, free: used.map(|used| total.saturating_sub(used)) })
    }
}
