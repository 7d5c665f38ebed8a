//! Routes grouped into physical devices, masks, and the choice of `auto`.

use registry_tests::entry;
use serde_json::{Value, json};

use crate::script::{Plugin, card, gpu, machine, reporting, state, uid, unavailable, with};

/// The routes of each device but the CPU.
fn routes(report: &Value) -> Value {
    report["devices"].as_array().unwrap()[1..].iter().map(|it| it["routes"].clone()).collect()
}

fn twin_of(id: &str) -> Value {
    json!({"links": {"same_as": id, "consult": ["cuda"]}})
}

#[test]
fn one_card_by_three_routes_is_one_device_with_the_native_routes_memory() {
    let machine = machine();
    let native = json!({"caps": ["native"], "mem_total": 1000, "mem_free": 900});
    let spelled_otherwise = json!({
        "device_uid": format!("GPU-{}", uid(1).to_uppercase()), "mem_total": 990, "mem_free": 400,
    });
    Plugin::install(&machine, "cuda", reporting([card(0, 1, native)]));
    Plugin::install(&machine, "wgpu", reporting([card(0, 1, spelled_otherwise)]));
    Plugin::install(&machine, "pjrt", reporting([gpu(0, twin_of("cuda:0"))]));
    let report = machine.list();
    assert_eq!(routes(&report), json!([["cuda:0", "wgpu:0", "pjrt:0"]]));
    assert_eq!(report["devices"][1]["mem_total"], 1000);
    assert_eq!(report["devices"][1]["vendor"], "NVIDIA");
    assert_eq!(entry(&report, "wgpu:0")["mem_free"], 900);
    assert_eq!(entry(&report, "pjrt:0")["device_uid"], uid(1));
    assert_eq!(report["selected"]["id"], "cuda:0");
    assert!(report["selected"]["reason"].as_str().unwrap().contains("native route"));
    assert_eq!(machine.run(&["list"]).stdout.matches("Acme 9000").count(), 1);
}

#[test]
fn cards_are_told_apart_by_uuid_then_address_and_never_by_name() {
    let machine = machine();
    let slice = |index, n| gpu(index, json!({"device_uid": uid(n), "pci": "0000:03:00.0"}));
    let at = |index, pci| gpu(index, json!({"pci": pci}));
    let zeros = json!({"device_uid": "00000000-0000-0000-0000-000000000000"});
    let cuda = [card(0, 1, json!({})), slice(1, 31), slice(2, 32), gpu(3, zeros.clone())];
    let wgpu = [at(0, "01:00.0"), at(1, "01:00.0"), at(2, "0000:03:00.0"), gpu(3, zeros)];
    Plugin::install(&machine, "cuda", reporting(cuda));
    Plugin::install(&machine, "wgpu", reporting(wgpu));
    let apart = ["cuda:1", "cuda:2", "cuda:3", "wgpu:1", "wgpu:2", "wgpu:3"].map(|id| vec![id]);
    assert_eq!(routes(&machine.list()), json!([&[vec!["cuda:0", "wgpu:0"]], &apart[..]].concat()));
}

#[test]
fn a_mask_hides_a_card_on_every_route() {
    let machine = machine();
    let consults = || json!({"links": {"consult": ["cuda"]}});
    let other_vendor = card(2, 3, json!({"vendor_id": 0x8086, "device_type": "integrated-gpu"}));
    let wgpu = [card(0, 1, consults()), card(1, 2, consults()), other_vendor];
    Plugin::install(&machine, "wgpu", reporting(wgpu));
    let mask = with(unavailable("hidden"), json!({"links": {"hides_other_routes": true}}));
    let of_one_card = with(mask.clone(), json!({"device_uid": uid(1)}));
    let of_the_rest = with(mask, json!({"vendor_id": 0x10de}));
    let cuda = Plugin::install(&machine, "cuda", json!([]));

    for (entries, expected) in [
        (vec![card(0, 2, json!({})), of_one_card], ["hidden", "ready", "ready"]),
        (vec![card(0, 1, json!({})), of_the_rest.clone()], ["ready", "hidden", "ready"]),
        (vec![of_the_rest], ["hidden", "hidden", "ready"]),
    ] {
        cuda.script(reporting(entries));
        let report = machine.list();
        assert_eq!(["wgpu:0", "wgpu:1", "wgpu:2"].map(|id| state(&report, id)), expected);
    }
    // Asking for the one backend consults the other.
    assert!(machine.run(&["health", "--device", "wgpu:0"]).exits(3).stdout.contains("hidden"));
}

#[test]
fn a_software_adapter_answers_its_name_but_never_gpu_or_auto() {
    let machine = machine();
    Plugin::install(&machine, "wgpu", reporting([gpu(0, json!({"device_type": "software"}))]));
    assert_eq!(machine.list()["selected"]["id"], "cpu:0");
    assert!(machine.run(&["health", "-d", "gpu"]).exits(3).stdout.contains("wgpu:0 (software)"));
    machine.run(&["health", "-d", "wgpu"]).exits(0);
}

#[test]
fn auto_ranks_by_type_before_memory_and_says_why() {
    let machine = machine();
    let integrated = gpu(0, json!({"device_type": "integrated-gpu", "mem_free": 9000}));
    let reporter = gpu(1, json!({"execution": "none", "mem_free": 8000}));
    let discrete = |index, free| gpu(index, json!({"mem_free": free}));
    let entries = [integrated, reporter, discrete(2, 100), discrete(3, 200)];
    Plugin::install(&machine, "acme", reporting(entries));
    let reason = "a discrete GPU with more free memory (200 B) than acme:2";
    assert_eq!(machine.list()["selected"], json!({"id": "acme:3", "reason": reason}));

    let report = machine.run(&["list", "--json", "--reserve", "1KiB"]).exits(0).json();
    assert_eq!(state(&report, "acme:3"), "reserve-exceeds-free");
    assert_eq!(
        entry(&report, "acme:3")["status"]["details"],
        json!({"reserve": 1024, "free": 200})
    );
    assert_eq!(report["selected"]["id"], "acme:0");
}

#[test]
fn settling_for_the_cpu_names_the_broken_driver() {
    let machine = machine();
    Plugin::install(&machine, "cuda", reporting([unavailable("driver-mismatch")]));
    let selected = &machine.list()["selected"];
    assert_eq!(selected["id"], "cpu:0");
    assert!(selected["reason"].as_str().unwrap().ends_with("passed over cuda (driver-mismatch)"));
    assert!(machine.run(&["health", "-d", "gpu"]).exits(3).stdout.contains("driver-mismatch"));
}

#[test]
fn the_variable_says_what_auto_means_and_is_met_or_fails() {
    let machine = machine().env("REGISTRY_HOST_DEVICE", "CPU");
    Plugin::install(&machine, "acme", reporting([gpu(0, json!({}))]));
    assert_eq!(machine.list()["selected"]["id"], "cpu:0");
    assert!(machine.run(&["list"]).stdout.contains("REGISTRY_HOST_DEVICE=CPU"));
    for (meant, code) in [("cuda", 3), ("nonesuch", 3), ("cpu:x", 2)] {
        let machine = crate::script::machine().env("REGISTRY_HOST_DEVICE", meant);
        let report = machine.list();
        assert_eq!(report["selected"], Value::Null);
        assert!(report["selection_error"].as_str().unwrap().contains("REGISTRY_HOST_DEVICE"));
        machine.run(&["health"]).exits(code);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_tests_root_changes_the_listing_but_not_the_allocator_and_no_variable_sets_it() {
    let small = machine();
    std::fs::create_dir_all(small.path("root/proc")).unwrap();
    std::fs::write(small.path("root/proc/meminfo"), "MemTotal: 8 kB\nMemAvailable: 4 kB\n")
        .unwrap();
    assert_eq!(entry(&small.list(), "cpu:0")["mem_total"], 8192);
    let registry = registry_host::Registry::builder().system_root(small.path("root")).build();
    let device = registry.open("cpu").unwrap();
    assert_eq!(device.entry().mem_total, Some(8192));
    device.zeros(registry_host::DType::U8, [256 << 20]).unwrap();

    let user = registry_tests::Machine::new().env("REGISTRY_HOST_SYSROOT", small.path("root"));
    assert!(entry(&user.list(), "cpu:0")["mem_total"].as_u64() > Some(8192));
}

#[test]
fn the_unique_beginning_of_a_uuid_selects_its_device() {
    let machine = machine();
    let with_uid = |index, start| {
        gpu(index, json!({"device_uid": format!("{start}-0000-0000-0000-000000000001")}))
    };
    let cards = || reporting([with_uid(0, "a2000000"), with_uid(1, "a1000000")]);
    Plugin::install(&machine, "cuda", cards());
    Plugin::install(&machine, "wgpu", cards());
    for start in ["GPU-a1000000", "gpu-A1", "MIG-a1000000-00", "a1000000", "GPU-b,GPU-a1"] {
        let verdict = machine.run(&["health", "--json", "--device", start]).exits(0).json();
        assert_eq!(verdict["routes"], json!(["cuda:1", "wgpu:1"]), "{start}");
    }
    machine.run(&["health", "--device", "GPU-a"]).exits(2).complains("several UUIDs begin with a");
    assert!(machine.run(&["health", "--device", "GPU-b"]).exits(3).stdout.contains("no-device"));
}

#[test]
fn two_drivers_of_one_api_share_a_card_unless_its_identity_says_otherwise() {
    let machine = machine();
    let by = |driver| json!({"source": {"kind": "vulkan", "detail": driver}});
    let entries = [
        card(0, 1, by("radv")),
        card(1, 1, with(by("amdvlk"), json!({"device_uid": uid(9)}))),
        // Like cards, whose driver makes a UUID from the model.
        card(2, 2, json!({})),
        card(3, 3, json!({"device_uid": uid(2)})),
    ];
    Plugin::install(&machine, "wgpu", reporting(entries));
    assert_eq!(routes(&machine.list()), json!([["wgpu:0", "wgpu:1"], ["wgpu:2"], ["wgpu:3"]]));
}
