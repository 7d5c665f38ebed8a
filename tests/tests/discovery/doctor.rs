//! `registry-host doctor`.

use registry_tests::Machine;
use serde_json::{Value, json};

use crate::script::{Plugin, card, driver, gpu, machine, reporting, unavailable, with};

fn plug_in(machine: &Machine, address: &str, class: &str, vendor: &str) {
    let folder = machine.path("root/sys/bus/pci/devices").join(address);
    std::fs::create_dir_all(&folder).unwrap();
    for (name, value) in [("class", class), ("vendor", vendor), ("device", "0x2335")] {
        std::fs::write(folder.join(name), format!("{value}\n")).unwrap();
    }
}

fn results(findings: &Value) -> Value {
    let proofs = findings["proofs"].as_array().unwrap();
    proofs.iter().map(|proof| json!([proof["id"], proof["result"]])).collect()
}

#[test]
fn a_sound_machine_passes_and_the_report_shows_only_relevant_variables() {
    let machine = machine().env("CUDA_VISIBLE_DEVICES", "3").env("CUDA_SECRET", "hunter2");
    // A server's console is not a GPU.
    plug_in(&machine, "0000:02:00.0", "0x030000", "0x1a03");
    let text = machine.run(&["doctor"]).exits(0).stdout;
    let directory = machine.plugin_dir().display().to_string();
    for wanted in [&directory, "CUDA_VISIBLE_DEVICES=3", "mul, sum, matmul", "No problems found."] {
        assert!(text.contains(wanted), "no {wanted} in:\n{text}");
    }
    assert!(!text.contains("hunter2"));
}

#[test]
fn a_wrong_answer_a_crash_and_a_failure_to_open_are_each_found() {
    let machine = machine();
    let opening = |name: &str, action: &str| {
        let mut driver = with(driver(name, "", [gpu(0, json!({}))]), json!({"label": name}));
        driver["settings"]["open"] = action.into();
        driver
    };
    let drivers = [opening("wrong", "say"), opening("dies", "segfault"), opening("held", "busy")];
    Plugin::install(&machine, "acme", json!(drivers));
    Plugin::install(&machine, "meter", reporting([gpu(0, json!({"execution": "none"}))]));
    let findings = machine.run(&["doctor", "--json"]).exits(1).json();
    let expected = json!([
        ["cpu:0", "passed"],
        ["acme.wrong:0", "failed"],
        ["acme.dies:0", "broken"],
        ["acme.held:0", "broken"],
        ["meter:0", "skipped"],
    ]);
    assert_eq!(results(&findings), expected);
    assert!(findings["problems"][0].as_str().unwrap().contains("wrong answer"));
    assert_eq!(findings["proofs"][2]["reason"]["kind"], "probe-crashed");
    machine.run(&["doctor", "--device", "cpu"]).exits(0);
}

#[test]
fn a_broken_driver_is_a_problem_and_an_absent_one_is_not() {
    let machine = machine();
    let plugin = Plugin::install(&machine, "cuda", reporting([unavailable("driver-not-found")]));
    machine.run(&["doctor"]).exits(0);
    plugin.script(reporting([unavailable("driver-stub")]));
    assert!(machine.run(&["doctor"]).exits(1).stdout.contains("cuda: driver-stub"));
}

#[test]
fn cards_that_nothing_reaches_are_a_problem_only_if_no_gpu_is_usable() {
    let machine = machine();
    plug_in(&machine, "0000:01:00.0", "0x030200", "0x10de");
    plug_in(&machine, "0000:02:00.0", "0x030200", "0x10de");
    let text = machine.run(&["doctor"]).exits(1).stdout;
    assert!(text.contains("0000:02:00.0  NVIDIA 10de:2335") && text.contains("none can be used"));

    // It has no `f32`, so it is usable without being put to the proof.
    let given = card(0, 1, json!({"execution": "partial", "dtypes": ["u8"]}));
    Plugin::install(&machine, "acme", reporting([given]));
    let findings = machine.run(&["doctor", "--json"]).exits(0).json();
    assert_eq!(findings["unreached"].as_array().unwrap().len(), 1);
    assert_eq!(findings["unreached"][0]["pci"], "0000:02:00.0");
}
