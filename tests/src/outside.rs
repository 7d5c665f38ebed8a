//! Builds a crate that is no part of the workspace, as a plugin's author would.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};

use crate::artifacts::{cargo, profile_dir};
use crate::{Run, repository};

/// Builds the crate in `folder` with `cargo build --release`, and gives the path of its `library`.
/// Each of `settings` is for that profile, such as `package.acme.opt-level=0`.
///
/// It needs no network. The library lands in the crate's own `target`, while dependencies are
/// shared with the workspace's build.
pub fn build_outside(folder: &Path, library: &str, settings: &[&str]) -> PathBuf {
    std::fs::copy(repository().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let mut cargo = cargo();
    cargo.current_dir(folder).args(["build", "--release", "--offline"]);
    cargo.env("CARGO_TARGET_DIR", folder.join("target"));
    cargo.env("CARGO_BUILD_BUILD_DIR", profile_dir().parent().unwrap());
    // The first matches the workspace's profile. The second saves most of the time.
    for setting in ["strip=true", "package.abi_stable.opt-level=0"].iter().chain(settings) {
        cargo.arg("--config").arg(format!("profile.release.{setting}"));
    }
    Run::of(&mut cargo).exits(0);
    folder.join(format!("target/release/{DLL_PREFIX}{library}{DLL_SUFFIX}"))
}
