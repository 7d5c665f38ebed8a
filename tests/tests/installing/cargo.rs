//! Cargo as a user runs it, but for the cache.

use std::path::Path;
use std::process::Command;

use registry_tests::{binary, without_package_variables};

use crate::prepared;

/// The URL of a repository that holds the working tree.
pub fn git_url() -> String {
    format!("file://{}", prepared("REGISTRY_TESTS_GIT").display())
}

/// `cargo COMMAND` in `folder`, which gets the results. Dependencies are compiled once, among the
/// workspace's own unoptimised ones.
pub fn cargo(folder: &Path, command: &str) -> Command {
    let mut cargo = without_package_variables(env!("CARGO"));
    cargo.current_dir(folder).arg(command).env("CARGO_INCREMENTAL", "0");
    cargo.env("CARGO_TARGET_DIR", folder.join("target"));
    cargo.env("CARGO_BUILD_BUILD_DIR", binary().ancestors().nth(2).unwrap());
    // Cargo takes two checkouts of a crate for one. The last setting tells them apart.
    for setting in [
        "debug=false",
        "package.registry-backend-cpu.opt-level=0",
        "package.registry-core.codegen-units=3",
    ] {
        cargo.arg("--config").arg(format!("profile.dev.{setting}"));
    }
    cargo
}
