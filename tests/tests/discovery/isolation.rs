//! Drivers that crash, hang or babble while they are probed.

use std::process::Stdio;

use registry_tests::{Run, binary, entry};
use serde_json::{Value, json};

use crate::script::{
    Plugin, assert_gone, driver, eventually, gpu, machine, reporting, state, unavailable, with,
};

fn labelled(name: &str, actions: &str) -> Value {
    with(driver(name, actions, [gpu(0, json!({}))]), json!({"label": name}))
}

#[test]
fn each_broken_driver_gets_its_reason_and_hides_no_other() {
    let machine = machine();
    let drivers = ["segfault", "abort", "exit", "panic", "flood"]
        .map(|action| labelled(action, &format!("spawn say {action}")));
    let plugin = Plugin::install(&machine, "acme", json!(drivers));
    let run = machine.run(&["list", "--json"]).exits(0);
    let report = run.json();
    let details = |id| &entry(&report, id)["status"]["details"];
    let output = "\u{fffd}[2Jlast words";
    assert_eq!(
        *details("acme.segfault"),
        json!({"signal": 11, "exit_code": null, "output": output})
    );
    assert_eq!(details("acme.abort")["signal"], 6);
    assert_eq!(details("acme.exit")["exit_code"], 0);
    assert_eq!(state(&report, "acme.exit"), "probe-crashed");
    assert_eq!(state(&report, "acme.panic"), "probe-failed");
    assert!(entry(&report, "acme.panic").to_string().contains("scripted to panic"));
    assert_eq!(state(&report, "acme.flood:0"), "ready");
    assert_eq!(entry(&report, "acme.flood:0")["isolation"], "process");
    assert_eq!(run.stderr, "");
    assert_gone(&plugin.processes());
}

#[test]
fn a_hung_probe_is_killed_with_its_children() {
    let machine = machine();
    let plugin = Plugin::install(&machine, "acme", json!([labelled("stuck", "spawn say hang")]));
    let report = machine.run(&["list", "--json", "--timeout", "3"]).exits(0).json();
    let status = &entry(&report, "acme.stuck")["status"];
    assert_eq!(status["kind"], "probe-timed-out");
    assert_eq!(status["details"], json!({"seconds": 3.0, "output": "\u{fffd}[2Jlast words"}));
    assert_eq!(plugin.processes().len(), 2);
    assert_gone(&plugin.processes());
}

#[test]
fn a_probe_does_not_outlive_a_killed_application() {
    let machine = machine();
    let plugin = Plugin::install(&machine, "acme", json!([labelled("stuck", "spawn hang")]));
    let mut list = machine.command(&["list"]).stdout(Stdio::null()).spawn().unwrap();
    eventually("the probe starts", || plugin.processes().len() == 2);
    list.kill().unwrap();
    list.wait().unwrap();
    assert_gone(&plugin.processes());
}

#[test]
fn output_and_replies_are_bounded() {
    let machine = machine();
    let huge = driver("huge", "", [gpu(0, json!({"device_name": "x".repeat(5 << 20)}))]);
    Plugin::install(&machine, "huge", json!([huge]));
    Plugin::install(&machine, "many", reporting(vec![gpu(0, json!({})); 1025]));
    Plugin::install(&machine, "loud", json!([labelled("a", "flood abort")]));
    let run = machine.run(&["list", "--json"]).exits(0);
    let report = run.json();
    let states = ["huge", "many", "loud.a"].map(|id| state(&report, id));
    assert_eq!(states, ["probe-failed", "probe-failed", "probe-crashed"]);
    assert!(run.stdout.len() < 20_000, "{}", run.stdout.len());
}

#[test]
fn drivers_are_probed_side_by_side() {
    let machine = machine();
    // Each waits until all three have begun.
    Plugin::install(&machine, "acme", json!(["a", "b", "c"].map(|name| labelled(name, "meet"))));
    let report = machine.list();
    assert_eq!(["acme.a:0", "acme.b:0", "acme.c:0"].map(|id| state(&report, id)), ["ready"; 3]);
}

#[test]
fn at_most_sixteen_probes_run_at_once() {
    let machine = machine();
    let drivers: Vec<_> = (0..20).map(|n| labelled(&format!("d{n}"), "nap")).collect();
    let plugins = ["a", "b"].map(|kind| Plugin::install(&machine, kind, json!(drivers)));
    let log = machine.path("shared.log");
    for plugin in &plugins {
        std::os::unix::fs::symlink(&log, plugin.0.with_extension("so.log")).unwrap();
    }
    assert_eq!(machine.list()["devices"].as_array().unwrap().len(), 41);
    let mut running = 0;
    for line in std::fs::read_to_string(log).unwrap().lines() {
        running += if line == "woke" { -1 } else { 1 };
        assert!(running <= 16);
    }
}

#[test]
fn when_the_whole_crashes_its_parts_are_probed_and_the_culprit_is_named() {
    let machine = machine();
    let part = |name: &str, actions, entries: Vec<Value>| {
        with(driver(name, actions, entries), json!({"env": {"SCRIPTED": name}}))
    };
    let parts = [
        part("first", "", vec![gpu(0, json!({}))]),
        part("culprit", "segfault", vec![]),
        part("idle", "", vec![]),
        part("second", "", vec![gpu(0, json!({"device_name": "Other"}))]),
    ];
    let whole = with(driver("whole", "segfault", json!([])), json!({"fallbacks": parts}));
    let plugin = Plugin::install(&machine, "acme", json!([whole]));
    let report = machine.list();
    let entries = report["entries"].as_array().unwrap().iter().filter(|it| it["kind"] == "acme");
    assert_eq!(entries.map(|it| &it["id"]).collect::<Vec<_>>(), ["acme:0", "acme", "acme:1"]);
    assert!(entry(&report, "acme")["status"]["message"].as_str().unwrap().contains("culprit"));
    assert_eq!(entry(&report, "acme:1")["device_name"], "Other");
    let probes = plugin.calls("discover");
    assert!(probes.iter().any(|call| call.starts_with("second ") && call.ends_with(" second")));
}

#[test]
fn an_application_that_ignores_sigchld_still_tells_success_from_a_crash() {
    let machine = machine();
    Plugin::install(&machine, "acme", json!([labelled("good", ""), labelled("bad", "abort")]));
    let mut shell = machine.program("bash");
    shell.args(["-c", "trap '' CHLD; exec \"$0\" list --json --plugin-dir plugins"]).arg(binary());
    let report = Run::of(&mut shell).exits(0).json();
    assert_eq!(
        [state(&report, "acme.good:0"), state(&report, "acme.bad")],
        ["ready", "probe-crashed"]
    );
    assert_eq!(entry(&report, "acme.bad")["status"]["details"]["signal"], Value::Null);
}

#[test]
fn no_control_character_from_a_plugin_reaches_the_terminal() {
    let machine = machine();
    let nasty = "a\x1b]0;title\x07\u{9b}2J\r\nb\u{202e}";
    let mut failed = unavailable(nasty);
    failed["status"]["message"] = nasty.into();
    let entries = [gpu(0, json!({"device_name": nasty, "warnings": [nasty]})), failed];
    Plugin::install(&machine, "acme", json!([driver(nasty, "log", entries)]));
    std::fs::write(machine.plugin_dir().join("\x1b[2J.so"), "").unwrap();
    let machine = machine.env("REGISTRY_HOST_LOG", "debug");
    for args in [&["list"][..], &["list", "--json"], &["health"], &["doctor", "-d", "acme:1"]] {
        let run = machine.run(args);
        assert!(run.stderr.contains("from the plugin"), "{run:?}");
        let is_unsafe = |c: char| c.is_control() && c != '\n' || c == '\u{202e}';
        assert!(!run.stdout.contains(is_unsafe) && !run.stderr.contains(is_unsafe), "{run:?}");
    }
}
