//! Whether this process may open a device node.

use std::fs::File;
use std::io::ErrorKind;

use super::System;

/// What came of opening a device node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing about the node stands in the way.
    Granted,
    /// There is no such node.
    Missing,
    /// Its mode keeps this user out.
    Denied {
        /// The name of the group that owns it, or its number if it has no name here.
        group: Option<String>,
    },
    /// Its mode lets this user in, but a device cgroup doesn't.
    Revoked,
}

impl System {
    /// Tries to open `node`. That can wake a card, so it is only for explaining a failure.
    pub fn access(&self, node: &str) -> Access {
        const EPERM: i32 = 1;
        match File::options().read(true).write(true).open(self.path(node)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Access::Missing,
            Err(error) if error.raw_os_error() == Some(EPERM) => Access::Revoked,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Access::Denied { group: self.group_of(node) }
            }
            _ => Access::Granted,
        }
    }

    /// The node of each NVIDIA card, such as `/dev/nvidia0`.
    pub fn nvidia_card_nodes(&self) -> Vec<String> {
        let is_card = |name: &String| {
            name.strip_prefix("nvidia").is_some_and(|minor| minor.parse::<u32>().is_ok())
        };
        self.names_in("/dev")
            .into_iter()
            .filter(is_card)
            .map(|name| format!("/dev/{name}"))
            .collect()
    }

    #[cfg(unix)]
    fn group_of(&self, node: &str) -> Option<String> {
        use std::os::unix::fs::MetadataExt;

        let id = self.path(node).metadata().ok()?.gid().to_string();
        let groups = self.read("/etc/group").unwrap_or_default();
        let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&id));
        Some(line.and_then(|line| line.split(':').next()).map_or(id, str::to_owned))
    }

    #[cfg(not(unix))]
    fn group_of(&self, _node: &str) -> Option<String> {
        None
    }
}
