//! The stand-in PJRT library.

use std::path::{Path, PathBuf};

use crate::{c_library, dependency};

/// One scripted copy of `stand-ins/pjrt.c`.
pub struct PjrtStandIn {
    /// The library.
    pub path: PathBuf,
}

impl PjrtStandIn {
    /// Builds the library at `path`. Each item of `script` defines a macro, as `NAME=VALUE`.
    pub fn new(path: &Path, script: &[&str]) -> Self {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let headers = dependency("pjrt/xla_plugins/xla_cpu_pjrt/include");
        let mut flags = vec![
            format!("-I{}", headers.display()),
            format!("-DLOG={:?}", path.with_extension("log")),
            "-pthread".into(),
        ];
        flags.extend(script.iter().map(|item| format!("-D{item}")));
        c_library("stand-ins/pjrt.c", path, &flags.iter().map(String::as_str).collect::<Vec<_>>());
        Self { path: path.to_owned() }
    }

    /// The calls that it has logged, in order.
    pub fn calls(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.path.with_extension("log")).unwrap_or_default();
        log.lines().map(str::to_owned).collect()
    }

    /// How many of its logged calls begin with `start`.
    pub fn count(&self, start: &str) -> usize {
        self.calls().iter().filter(|call| call.starts_with(start)).count()
    }
}
