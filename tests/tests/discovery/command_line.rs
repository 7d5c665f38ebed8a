//! What every command promises about its output, and the report's format.

use std::fs::File;

use registry_tests::{Run, entry, repository};
use serde_json::json;

use crate::script::{Plugin, gpu, machine, reporting, unavailable};

#[test]
fn the_published_schema_is_current() {
    let published = std::fs::read_to_string(repository().join("docs/report.schema.json")).unwrap();
    let current = machine().run(&["schema"]).exits(0).stdout;
    assert!(current == published, "run `scripts/run schema > docs/report.schema.json`");
}

#[test]
fn every_entry_has_every_key_of_the_schema_and_a_saved_report_loads_back() {
    let machine = machine();
    Plugin::install(&machine, "acme", reporting([gpu(0, json!({})), unavailable("too-hot")]));
    let (schema, saved) = (machine.run(&["schema"]).json(), machine.list());
    let keys = |record: &serde_json::Value| {
        record.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(keys(&saved), keys(&schema["properties"]));
    for listed in saved["entries"].as_array().unwrap() {
        assert_eq!(keys(listed), keys(&schema["$defs"]["BackendEntry"]["properties"]));
    }
    assert_eq!(entry(&saved, "acme")["status"]["kind"], "too-hot");

    let loaded: registry_host::Report = serde_json::from_value(saved.clone()).unwrap();
    assert_eq!(json!(loaded), saved);
    assert_eq!(loaded.select("gpu").unwrap().entry.id, "acme:0");
}

#[test]
fn a_closed_pipe_changes_no_exit_code_and_a_full_disk_is_an_error() {
    let machine = machine();
    for (args, code) in [(&["list"][..], 0), (&["health", "--expect", "1"], 1)] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(Run::of(machine.command(args).stdout(closed)).exits(code).stderr, "");
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    Run::of(machine.command(&["list"]).stdout(full)).exits(1).complains("standard output");
}

#[test]
fn wrong_flags_exit_with_two() {
    let machine = machine();
    for flag in ["--timeout=0", "--timeout=nan", "--timeout=1e99", "--reserve=lots", "--bogus"] {
        assert_eq!(machine.run(&["list", flag]).exits(2).stdout, "");
    }
    machine.run(&["list", "--timeout=1e18"]).exits(0);
}
