//! One NVIDIA card through both CUDA and Vulkan, with stand-ins for both drivers.
#![cfg(target_os = "linux")]

use registry_tests::{Machine, NvidiaDriver, entry};
use serde_json::{Value, json};

const MASK: &str = "CUDA_VISIBLE_DEVICES";

fn uid(card: u32) -> String {
    format!("00000000-0000-0000-0000-{:012x}", card + 1)
}

/// A machine whose Vulkan drivers show the same cards as its CUDA driver.
fn with_cards(count: u32) -> (Machine, NvidiaDriver) {
    let (mut machine, driver) =
        Machine::new().with_vulkan().with_nvidia_driver("lib", &format!("gpus {count}"));
    for number in 1..=count {
        let (uuid, bus) = (format!("UUID=\"{number:032x}\""), format!("BUS={number}"));
        machine = machine
            .with_vulkan_stand_in(&format!("nvidia{number}"), &["VENDOR=0x10de", &uuid, &bus]);
    }
    (machine, driver)
}

fn through_vulkan(report: &Value, card: u32) -> &Value {
    let mut entries = report["entries"].as_array().unwrap().iter();
    entries.find(|entry| entry["kind"] == "wgpu" && entry["device_uid"] == uid(card)).unwrap()
}

#[test]
fn one_card_through_two_routes_is_one_device_with_one_memory() {
    let report = with_cards(1).0.list();
    let devices = report["devices"].as_array().unwrap().iter();
    let routes: Vec<_> =
        devices.filter(|device| device["uid"] == uid(0)).map(|device| &device["routes"]).collect();
    assert_eq!(routes, [&json!(["cuda:0", "wgpu:0"])]);
    assert_eq!(entry(&report, "wgpu:0")["mem_free"], entry(&report, "cuda:0")["mem_free"]);
    assert_eq!(report["selected"]["id"], "cuda:0");
}

#[test]
fn a_mask_hides_a_card_from_vulkan_too() {
    let machine = with_cards(2).0.env(MASK, "1");
    let report = machine.list();
    let hidden = through_vulkan(&report, 0);
    assert_eq!(hidden["status"]["kind"], "hidden");
    assert_eq!(through_vulkan(&report, 1)["status"]["state"], "ready");
    let id = hidden["id"].as_str().unwrap();
    machine.run(&["run", "relu", "[1]", "--device", id]).exits(3).complains(MASK);

    let report = machine.env(MASK, "").list();
    assert_eq!(through_vulkan(&report, 1)["status"]["kind"], "hidden");
    assert_eq!(report["selected"]["id"], "cpu:0");
}

#[test]
fn without_a_mask_opening_wgpu_does_not_start_cuda() {
    let (machine, driver) = with_cards(1);
    machine.run(&["run", "relu", "[1]", "--device", "wgpu:0"]).exits(0);
    assert_eq!(driver.calls(), [""; 0]);
}
