//! Each way to install or embed the host, from a folder outside the checkout.
//!
//! These compile the project several times over, so only `scripts/test-install` runs them.

mod cargo;
mod command;
mod library;

use std::path::{Path, PathBuf};

use registry_tests::{Machine, Run};

/// A path that `scripts/test-install` passes in this variable.
fn prepared(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect("scripts/test-install runs these tests").into()
}

/// Unpacks an archive that holds one folder, as `folder`.
fn unpack(machine: &Machine, archive: &Path, folder: &Path) {
    std::fs::create_dir_all(folder).unwrap();
    let mut tar = machine.program("tar");
    Run::of(tar.args(["--strip-components=1", "-xmf"]).arg(archive).arg("-C").arg(folder)).exits(0);
}

/// Asserts the sum of GELU over 1, -2 and 3, which is what the README's example computes.
#[track_caller]
fn assert_gelu_sum(found: f64) {
    let gelu = |x: f64| x * (1.0 + libm::erf(x / 2f64.sqrt())) / 2.0;
    let expected = gelu(1.0) + gelu(-2.0) + gelu(3.0);
    assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
}
