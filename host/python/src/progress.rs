//! The bar that shows while a large file loads.

use std::path::Path;

use pyo3::prelude::*;

use crate::calling::call;

/// A report of progress for `path`. An application may have replaced `sys.stderr`, and then gets no
/// bar, even if the process's own standard error is a terminal.
pub fn bar(py: Python<'_>, path: &Path) -> impl Fn(u64, u64) + Send + Sync + use<> {
    let is_terminal =
        || call(&py.import("sys")?.getattr("stderr")?.getattr("isatty")?, (), None)?.is_truthy();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let bar = is_terminal().unwrap_or(false).then(|| registry_host::progress_bar(&name));
    move |done, total| bar.iter().for_each(|bar| bar(done, total))
}
