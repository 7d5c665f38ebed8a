//! What each way of using the host has to compile.

use registry_tests::{Run, repository, without_package_variables};

const OF_THE_COMMAND: [&str; 4] = ["clap", "registry-template", "schemars", "signal-hook"];

/// Asserts that building `package` alone compiles the library and none of `unwanted`.
#[track_caller]
fn goes_without(package: &str, unwanted: &[&str]) {
    let mut cargo = without_package_variables(env!("CARGO"));
    cargo.current_dir(repository()).args(["tree", "--frozen", "--no-default-features"]);
    cargo.args(["--edges=no-dev", "--prefix=none", "--package", package]);
    let tree = Run::of(&mut cargo).exits(0).stdout;
    let crates: Vec<&str> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(crates.contains(&"registry-discovery"), "{tree}");
    for name in unwanted {
        assert!(!crates.contains(name), "{package} compiles {name}");
    }
}

#[test]
fn discovery_alone_compiles_neither_the_suite_nor_the_formats() {
    let features =
        ["registry-conformance", "registry-formats", "safetensors", "zip", "naga", "indicatif"];
    goes_without("registry-host", &[&features[..], &OF_THE_COMMAND].concat());
}

#[test]
fn the_bindings_compile_none_of_the_commands_crates() {
    for package in ["registry-host-python", "registry-host-c"] {
        goes_without(package, &[&["registry-conformance"][..], &OF_THE_COMMAND].concat());
    }
}
