//! One card through several backends, with stand-ins for their drivers.
#![cfg(target_os = "linux")]

use std::fs;

use registry_tests::{Machine, NvidiaDriver, PjrtStandIn, entry};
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

#[test]
fn a_mask_holds_on_vulkan_however_cuda_fails() {
    let (mut machine, driver) = with_cards(2);
    let plugin = machine.plugin_dir().join("libregistry_cuda.so");
    let breakages: [&dyn Fn(); 4] = [
        &|| driver.script("cuInit 999"),
        &|| fs::write(driver.path("libcuda.so.580.65.06"), "").unwrap(),
        &|| driver.script("nvmlInit_v2 9"),
        &|| fs::remove_file(&plugin).unwrap(),
    ];
    for (step, breakage) in breakages.into_iter().enumerate() {
        breakage();
        for (mask, order, shown) in [
            (format!("GPU-{}", uid(1)), "", Some(1)),
            ("1".to_owned(), "PCI_BUS_ID", Some(1)),
            ("0".to_owned(), "PCI_BUS_ID", Some(0)),
            ("1".to_owned(), "FASTEST_FIRST", None),
        ] {
            machine = machine.env(MASK, &mask).env("CUDA_DEVICE_ORDER", order);
            let report = machine.list();
            for card in 0..2 {
                let status = &through_vulkan(&report, card)["status"];
                assert_eq!(status["kind"] == "hidden", shown != Some(card), "{step}: {report:#}");
                let says_so = status["message"].to_string().contains("can't be resolved");
                assert_eq!(says_so, shown.is_none(), "{step}: {status}");
            }
            let best =
                shown.map_or(json!("cpu:0"), |card| through_vulkan(&report, card)["id"].clone());
            assert_eq!(report["selected"]["id"], best);
        }
    }
    machine
        .run(&["run", "relu", "[1]", "--device", "wgpu"])
        .exits(3)
        .complains("CUDA_DEVICE_ORDER");
}

fn with_pjrt(machine: Machine, platform: &str, devices: u32) -> Machine {
    let script = [format!("PLATFORM={platform:?}"), format!("DEVICES={devices}")];
    let library = PjrtStandIn::new(&machine.path("pjrt.so"), &[&script[0], &script[1]]);
    let named = format!("{platform}:{}", library.path.display());
    machine.with_plugin("pjrt").env("PJRT_NAMES_AND_LIBRARY_PATHS", named)
}

#[test]
fn an_integrated_gpu_is_integrated_through_pjrt_too() {
    let (machine, _) = Machine::new().with_nvidia_driver("lib", "gpu0.integrated 1");
    let report = with_pjrt(machine, "cuda", 1).list();
    assert_eq!(entry(&report, "pjrt.cuda:0")["device_type"], "integrated-gpu");
    assert_eq!(report["selected"]["id"], "cuda:0");
}

#[test]
fn the_only_amd_card_of_vulkan_is_the_only_one_of_rocm() {
    let machine = Machine::new().with_own_root().with_vulkan();
    let machine =
        with_pjrt(machine.with_vulkan_stand_in("radeon", &["BUS=3", "TYPE=1"]), "rocm", 1);
    let report = machine.list();
    assert_eq!(report["devices"][1]["routes"], json!(["wgpu:0", "pjrt.rocm:0"]));
    assert_eq!(entry(&report, "pjrt.rocm:0")["device_type"], "integrated-gpu");

    let report = machine.with_vulkan_stand_in("second", &["BUS=4"]).list();
    assert_eq!(entry(&report, "pjrt.rocm:0")["pci"], Value::Null, "it could be either");
}

#[test]
fn rocms_devices_are_joined_with_vulkans_by_the_kernels_topology() {
    let mut machine = with_pjrt(Machine::new().with_own_root().with_vulkan(), "rocm", 2);
    fs::create_dir_all(machine.path("root/dev/dri")).unwrap();
    for (node, bus) in [(1, 7), (2, 3)] {
        machine = machine.with_vulkan_stand_in(&format!("radeon{bus}"), &[&format!("BUS={bus}")]);
        let folder = machine.path(&format!("root/sys/class/kfd/kfd/topology/nodes/{node}"));
        fs::create_dir_all(&folder).unwrap();
        let text = format!("simd_count 96\nlocation_id {}\ndrm_render_minor {node}\n", bus << 8);
        fs::write(folder.join("properties"), text).unwrap();
        fs::write(machine.path(&format!("root/dev/dri/renderD{node}")), "").unwrap();
    }
    let report = machine.list();
    // The stand-in gives its devices their hardware ids in reverse.
    assert_eq!(entry(&report, "pjrt.rocm:1")["pci"], "0000:07:00.0");
    assert_eq!(report["devices"].as_array().unwrap().len(), 3);
    let report = machine.env("HIP_VISIBLE_DEVICES", "1,0").list();
    assert_eq!(entry(&report, "pjrt.rocm:1")["pci"], "0000:03:00.0");
}
