//! What Linux says about the machine: its PCI bus, its device nodes, and whether this process is
//! in a container. On other systems the files are absent, and so nothing is found.

mod node;
pub mod pci;
pub mod rocm;
pub mod windows;

use std::fs;
use std::path::{Path, PathBuf};

pub use node::Access;
use registry_core::HostConfig;

/// The machine, as its files under `/sys`, `/proc`, `/dev` and `/etc` describe it.
///
/// The default is the real machine. A test gives a folder that takes the place of `/`, which may
/// change what a backend reports, but never what it loads or allocates.
#[derive(Clone, Debug)]
pub struct System {
    root: PathBuf,
}

impl Default for System {
    fn default() -> Self {
        Self::at("/")
    }
}

impl System {
    /// The machine that the host's configuration asks backends to describe.
    pub fn of(config: &HostConfig) -> Self {
        config.system_root.as_ref().map_or_else(Self::default, Self::at)
    }

    /// The machine whose `/` is the folder `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Where this machine's file `path` really is.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The text of a file, if it can be read.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    /// Whether a file or folder exists.
    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).exists()
    }

    /// The names in a folder, sorted. A folder that can't be read has none.
    pub fn names_in(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let files = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            files.filter_map(|file| file.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// Whether this process is in a container.
    pub fn is_container(&self) -> bool {
        self.has("/.dockerenv") || self.has("/run/.containerenv") || self.is_kubernetes()
    }

    /// Whether this process is in a pod of Kubernetes.
    pub fn is_kubernetes(&self) -> bool {
        self.has("/run/secrets/kubernetes.io")
    }

    /// Whether this is NixOS, whose drivers are set up in its configuration.
    pub fn is_nixos(&self) -> bool {
        self.has("/etc/NIXOS")
    }

    /// Whether this is a guest of WSL2, which reaches Windows's GPUs through one node.
    pub fn is_wsl(&self) -> bool {
        self.has("/dev/dxg")
    }

    /// Whether this process has the process ids of the whole machine, which are the ones that a
    /// kernel driver reports. A container usually numbers its processes afresh.
    pub fn has_host_pids(&self) -> bool {
        // The kernel gives its first namespace this fixed inode number, `PROC_PID_INIT_INO`.
        const FIRST_NAMESPACE: &str = "pid:[4026531836]";
        match fs::read_link(self.path("/proc/self/ns/pid")) {
            Ok(namespace) => namespace.as_os_str() == FIRST_NAMESPACE,
            Err(_) => !self.is_container(),
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    pub(super) fn machine(files: &[(&str, &str)]) -> (System, tempfile::TempDir) {
        let root = tempfile::tempdir().unwrap();
        let system = System::at(root.path());
        for (path, text) in files {
            let path = system.path(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        (system, root)
    }

    #[test]
    fn each_runtime_marks_its_containers() {
        assert!(!machine(&[("/run/other", "")]).0.is_container());
        for marker in ["/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io/token"] {
            assert!(machine(&[(marker, "")]).0.is_container(), "{marker}");
        }
    }

    #[test]
    fn the_namespace_says_whose_process_ids_these_are() {
        for (namespace, expected) in [("pid:[4026531836]", true), ("pid:[4026532451]", false)] {
            let (system, _root) = machine(&[("/.dockerenv", ""), ("/proc/self/ns/net", "")]);
            assert!(!system.has_host_pids());
            symlink(namespace, system.path("/proc/self/ns/pid")).unwrap();
            assert_eq!(system.has_host_pids(), expected);
        }
    }
}
