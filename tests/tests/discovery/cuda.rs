//! What `list` says of NVIDIA hardware, through the real plugin and stand-in drivers.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;

use registry_tests::{Machine, NvidiaDriver, Run, c_library, entry};
use serde_json::{Value, json};

const GIB: u64 = 1 << 30;
const MASK: &str = "CUDA_VISIBLE_DEVICES";

fn machine(script: &str) -> (Machine, NvidiaDriver) {
    Machine::new().with_nvidia_driver("lib", script)
}

fn list(script: &str) -> Value {
    machine(script).0.list()
}

fn uid(card: u32, slice: u32) -> String {
    format!("00000000-0000-0000-0000-00000000{slice:02x}{:02x}", card + 1)
}

/// Writes a file of the machine's `/`.
fn put(machine: &Machine, path: &str, text: &str) {
    let path = machine.path("root").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn put_card(machine: &Machine, card: u32) {
    for (file, text) in [("vendor", "0x10de\n"), ("device", "0x2330\n"), ("class", "0x030200\n")] {
        put(machine, &format!("sys/bus/pci/devices/0000:{:02x}:00.0/{file}", card + 1), text);
    }
}

fn load_module(machine: &Machine, nodes: &[&str]) {
    let banner = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19\n";
    put(machine, "proc/driver/nvidia/version", banner);
    nodes.iter().for_each(|node| put(machine, &format!("dev/{node}"), ""));
}

/// The id and state of each CUDA entry, such as `cuda:1 hidden`.
fn states(report: &Value) -> Vec<String> {
    let entries = report["entries"].as_array().unwrap().iter();
    let state = |entry: &Value| {
        let kind = entry["status"]["kind"].as_str().unwrap_or("ready");
        format!("{} {kind}", entry["id"].as_str().unwrap())
    };
    entries.filter(|entry| entry["kind"] == "cuda").map(state).collect()
}

/// The status of an entry whose message has `message` in it, and whose remedy `remedy`.
#[track_caller]
fn refused<'a>(report: &'a Value, id: &str, [kind, message, remedy]: [&str; 3]) -> &'a Value {
    let status = &entry(report, id)["status"];
    assert_eq!(status["kind"], kind, "{status:#}");
    assert!(status["message"].as_str().unwrap().contains(message), "{status:#}");
    assert!(status["remedy"].as_str().unwrap().contains(remedy), "{status:#}");
    status
}

#[test]
fn cards_are_joined_with_nvml_by_uuid_and_no_context_is_made() {
    let (machine, driver) = machine("gpus 2 gpu1.sm 120");
    let report = machine.list();
    assert_eq!(states(&report), ["cuda:0 ready", "cuda:1 ready"]);
    let expected = json!({
        "api": "cuda-driver", "device_index": 1, "device_uid": uid(1, 0), "pci": "0000:02:00.0",
        "device_name": "Stand-in GPU", "vendor": "NVIDIA", "vendor_id": 0x10de, "device_id": 0x2330,
        "device_type": "discrete-gpu", "mem_total": 80 * GIB, "mem_free": 71 * GIB,
        "mem_kind": {"kind": "discrete"}, "compute_class": "sm_120", "execution": "full",
        "driver_version": "580.65.06", "caps": ["async", "native"], "warnings": [],
        "source": {"kind": "dlopen", "detail": "libcuda.so.1"}, "isolation": "process",
        "plugin": machine.plugin_dir().join("libregistry_cuda.so"),
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&entry(&report, "cuda:1")[key], value, "{key}");
    }
    assert_eq!(entry(&report, "cuda:0")["mem_free"], 70 * GIB);
    assert_eq!(report["selected"]["id"], "cuda:1", "it has more free memory");
    let devices = report["devices"].as_array().unwrap().iter();
    assert_eq!(devices.filter(|device| device["name"] == "Stand-in GPU").count(), 2);

    let calls = driver.calls();
    assert!(calls.contains(&"cuInit".to_owned()));
    assert!(!calls.iter().any(|call| call.contains("Ctx")), "{calls:?}");
}

#[test]
fn without_nvml_free_memory_is_unknown() {
    let report = list("nvmlInit_v2 9");
    let gpu = entry(&report, "cuda:0");
    assert_eq!(states(&report), ["cuda:0 ready"]);
    assert_eq!((&gpu["mem_total"], &gpu["mem_free"]), (&json!(79 * GIB), &Value::Null));
    assert_eq!(gpu["driver_version"], "580.65.06");
}

#[test]
fn the_toolkits_stub_is_named() {
    let (machine, driver) = machine("cuInit 34 cuDriverGetVersion 34");
    let (report, file) = (machine.list(), driver.path("libcuda.so.580.65.06"));
    let status =
        refused(&report, "cuda", ["driver-stub", file.to_str().unwrap(), "LD_LIBRARY_PATH"]);
    assert_eq!(status["details"]["path"], json!(file));
}

#[test]
fn a_half_upgraded_driver_gives_both_versions() {
    let (machine, _) = machine("cuInit 803 nvmlInit_v2 18");
    load_module(&machine, &[]);
    let report = machine.list();
    let details = &refused(&report, "cuda", ["driver-mismatch", "535.104.05", "Reboot"])["details"];
    assert_eq!(details["library_version"], "580.65.06");
    assert_eq!(details["kernel_version"], "535.104.05");
}

#[test]
fn a_compat_library_is_blamed_on_its_folder() {
    for script in ["cuInit 804", "cuInit 803"] {
        let (machine, _) = Machine::new().with_nvidia_driver("cuda/compat", script);
        let folder = machine.path("cuda/compat").display().to_string();
        refused(&machine.list(), "cuda", ["driver-mismatch", &folder, &folder]);
    }
}

#[test]
fn a_missing_fabric_manager_is_retryable() {
    let report = list("cuInit 802");
    let status = refused(&report, "cuda", ["driver-not-ready", "Fabric Manager", "fabricmanager"]);
    assert_eq!(status["retryable"], true);
}

#[test]
fn an_unknown_error_after_suspend_passes() {
    let (machine, driver) = machine("cuInit 999");
    let report = machine.list();
    assert_eq!(
        refused(&report, "cuda", ["driver-not-ready", "999", "nvidia_uvm"])["retryable"],
        true
    );
    driver.script("cuInit 0");
    assert_eq!(states(&machine.list()), ["cuda:0 ready"]);
}

#[test]
fn no_card_is_no_device_whatever_the_mask() {
    for script in ["gpus 0", "gpus 0 starts_empty 1"] {
        let (machine, _) = machine(script);
        refused(&machine.list(), "cuda", ["no-device", "found no GPU", "nvidia-smi"]);
        assert_eq!(states(&machine.env(MASK, "").list()), ["cuda no-device"]);
    }
}

#[test]
fn masked_cards_are_numbered_after_the_visible_ones() {
    let report = machine("gpus 3").0.env(MASK, "2,0").list();
    assert_eq!(states(&report), ["cuda:0 ready", "cuda:1 ready", "cuda:2 hidden"]);
    for (id, card) in [("cuda:0", 2), ("cuda:1", 0), ("cuda:2", 1)] {
        assert_eq!(entry(&report, id)["device_uid"], uid(card, 0));
    }
    let status = refused(&report, "cuda:2", ["hidden", MASK, &format!("GPU-{}", uid(1, 0))]);
    assert_eq!(status["details"], json!({"variable": MASK, "value": "2,0"}));
}

#[test]
fn a_mask_that_leaves_nothing_hides_each_card() {
    for mask in ["", "-1", "5"] {
        let report = machine("gpus 2").0.env(MASK, mask).list();
        assert_eq!(states(&report), ["cuda:0 hidden", "cuda:1 hidden"], "{mask:?}");
        assert_eq!(report["selected"]["id"], "cpu:0");
    }
    let report = machine("gpus 2 nvmlInit_v2 9").0.env(MASK, "").list();
    assert_eq!(states(&report), ["cuda:0 hidden"]);
    assert_eq!(entry(&report, "cuda:0")["vendor_id"], 0x10de);
}

#[test]
fn a_mask_holds_even_when_cuda_is_broken() {
    let report = machine("cuInit 803").0.env(MASK, "").list();
    assert_eq!(states(&report), ["cuda driver-mismatch", "cuda:0 hidden"]);
}

#[test]
fn a_node_that_cannot_be_opened_names_its_group() {
    let (machine, _) = machine("cuInit 100 nvmlInit_v2 4");
    load_module(&machine, &["nvidiactl", "nvidia-uvm", "nvidia0"]);
    let node = machine.path("root/dev/nvidia0");
    put(&machine, "etc/group", &format!("video:x:{}:\n", node.metadata().unwrap().gid()));
    fs::set_permissions(&node, fs::Permissions::from_mode(0o000)).unwrap();

    let mut command = machine.command(&["list", "--json"]);
    // Root ignores modes unless it gives that power up. For other users the call just fails.
    // SAFETY: `prctl` is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
            Ok(())
        });
    }
    let report = Run::of(&mut command).exits(0).json();
    let status = refused(&report, "cuda", ["permission-denied", "/dev/nvidia0", "video"]);
    assert_eq!(status["details"], json!({"path": "/dev/nvidia0", "group": "video"}));
}

#[test]
fn missing_nodes_are_named() {
    let (machine, driver) = machine("cuInit 999");
    load_module(&machine, &["nvidiactl", "nvidia0"]);
    refused(&machine.list(), "cuda", ["no-device", "/dev/nvidia-uvm", "nvidia-modprobe"]);

    driver.script("cuInit 100 nvmlInit_v2 999");
    fs::remove_dir_all(machine.path("root/dev")).unwrap();
    put(&machine, ".dockerenv", "");
    refused(&machine.list(), "cuda", ["no-device", "container has lost", "--gpus"]);
}

#[test]
fn a_card_on_the_bus_with_no_library_is_named() {
    let (machine, driver) = machine("nvmlInit_v2 9");
    // A file that can't load, since without one the loader would go on to a real driver.
    fs::write(driver.path("libcuda.so.580.65.06"), "").unwrap();
    put_card(&machine, 0);
    let report = machine.list();
    let status = refused(&report, "cuda", ["driver-not-found", "0000:01:00.0", "Install"]);
    assert_eq!(status["details"]["cards"], json!(["NVIDIA GPU [10de:2330] at 0000:01:00.0"]));

    put(&machine, ".dockerenv", "");
    refused(&machine.list(), "cuda", ["driver-not-found", "libcuda.so.1", "--gpus all"]);
}

#[test]
fn a_card_that_another_kernel_driver_holds_is_named() {
    let (machine, _) = machine("cuInit 100 nvmlInit_v2 9");
    put_card(&machine, 0);
    symlink("../nouveau", machine.path("root/sys/bus/pci/devices/0000:01:00.0/driver")).unwrap();
    refused(&machine.list(), "cuda", ["driver-not-found", "bound to nouveau", "modprobe nvidia"]);
}

#[test]
fn cards_that_were_given_to_other_containers_are_no_fault() {
    let (machine, _) = machine("gpus 1 nvml_gpus 2 gpu1.nvml_error 4");
    (0..8).for_each(|card| put_card(&machine, card));
    load_module(&machine, &["nvidiactl", "nvidia-uvm", "nvidia0"]);
    assert_eq!(states(&machine.list()), ["cuda:0 ready"]);
    assert_eq!(states(&machine.env(MASK, "0").list()), ["cuda:0 ready"]);
}

#[test]
fn failing_memory_is_a_warning() {
    let report = list(
        "gpus 4 gpu0.ecc 3 gpu1.remap_pending 1 gpu2.remap_failed 1 gpu3.sm 70 gpu3.remap_pending 1",
    );
    let expected = ["3 uncorrected ECC", "waiting to be remapped", "replaced", "to be retired"];
    for (index, text) in expected.into_iter().enumerate() {
        let gpu = entry(&report, &format!("cuda:{index}"));
        assert_eq!(gpu["status"]["state"], "ready");
        let [warning] = &gpu["warnings"].as_array().unwrap()[..] else { panic!("{gpu:#}") };
        assert!(warning.as_str().unwrap().contains(text), "{warning}");
    }
}

#[test]
fn an_exclusive_card_is_busy_only_while_another_process_holds_it() {
    let report = list(
        "gpus 5 gpu0.mode 3 gpu0.holder 4000000 gpu1.mode 3 gpu2.mode 3 gpu2.holder 7777 \
         gpu3.holder 4000000 gpu4.mode 2",
    );
    assert_eq!(states(&report)[1..4], ["cuda:1 ready", "cuda:2 ready", "cuda:3 ready"]);
    assert_eq!(
        refused(&report, "cuda:0", ["device-busy", "4000000", "DEFAULT"])["retryable"],
        true
    );
    refused(&report, "cuda:4", ["device-busy", "Prohibited", "DEFAULT"]);
}

#[test]
fn one_failing_gpu_leaves_the_others_ready() {
    let expected = ["cuda:0 ready", "cuda:1 probe-failed", "cuda:2 ready"];
    let report = list("gpus 3 gpu1.fails 999");
    assert_eq!(states(&report), expected);
    assert_eq!(refused(&report, "cuda:1", ["probe-failed", "999", "Xid"])["details"]["code"], 999);
    assert_eq!(entry(&report, "cuda:1")["device_uid"], uid(1, 0));
    assert_eq!(states(&list("gpus 3 gpu1.fails 999 gpu1.nvml_error 15")), expected);
}

#[test]
fn a_card_that_fell_off_the_bus_is_reported() {
    let report = list("gpus 1 nvml_gpus 2 gpu1.nvml_error 15");
    assert_eq!(states(&report), ["cuda:0 ready", "cuda:1 probe-failed"]);
    refused(&report, "cuda:1", ["probe-failed", "stopped answering", "reboot"]);
}

#[test]
fn mig_slices_are_separate_devices_with_their_own_memory() {
    let (machine, _) = machine("gpu0.slices 2");
    let report = machine.list();
    assert_eq!(states(&report), ["cuda:0 ready", "cuda:1 hidden"]);
    refused(&report, "cuda:1", ["hidden", "MIG", &format!("MIG-{}", uid(0, 2))]);

    let report = machine.env(MASK, format!("MIG-{},MIG-{}", uid(0, 2), uid(0, 1))).list();
    assert_eq!(states(&report), ["cuda:0 ready", "cuda:1 ready"]);
    let slice = entry(&report, "cuda:0");
    assert_eq!((&slice["mem_total"], &slice["mem_free"]), (&json!(10 * GIB), &json!(2 * GIB)));
    assert_eq!(slice["details"]["mig_parent"], uid(0, 0));
    let devices = report["devices"].as_array().unwrap();
    for (id, slice) in [("cuda:0", 2), ("cuda:1", 1)] {
        let device = devices.iter().find(|device| device["uid"] == uid(0, slice)).unwrap();
        assert_eq!(device["routes"], json!([id]));
    }
    refused(&list("gpu0.slices -1"), "cuda", ["no-device", "MIG mode", "nvidia-smi mig"]);
}

#[test]
fn unified_memory_counts_the_cache_and_never_passes_the_total() {
    let (machine, _) = machine("gpu0.integrated 1");
    for (available, free) in [(5 * GIB, 5 * GIB), (500 * GIB, 79 * GIB)] {
        let meminfo = format!("MemFree: 1024 kB\nMemAvailable: {} kB\n", available / 1024);
        put(&machine, "proc/meminfo", &meminfo);
        let report = machine.list();
        let gpu = entry(&report, "cuda:0");
        assert_eq!(gpu["device_type"], "integrated-gpu");
        assert_eq!(gpu["mem_kind"]["kind"], "unified");
        assert_eq!((&gpu["mem_total"], &gpu["mem_free"]), (&json!(79 * GIB), &json!(free)));
    }
}

#[test]
fn old_hardware_and_old_drivers_are_refused() {
    refused(&list("gpu0.sm 61"), "cuda:0", ["requirement-unmet", "sm_61", "wgpu"]);

    let (machine, driver) = machine("version 10020");
    let report = machine.list();
    let details = &refused(&report, "cuda", ["driver-too-old", "10.2", "newer"])["details"];
    assert_eq!((&details["found"], &details["required"]), (&json!("10.2"), &json!("11.0")));

    let file = driver.path("libcuda.so.580.65.06");
    c_library("stand-ins/cuda/libcuda.c", &file, &["-DcuModuleLoadDataEx=absent"]);
    refused(&machine.list(), "cuda", ["driver-too-old", "cuModuleLoadDataEx", "newer"]);
}

#[test]
fn a_driver_without_the_newer_entry_points_is_ready() {
    let (machine, driver) = machine("version 11000");
    let older =
        ["-DWITHOUT_GRAPHS", "-DcuDeviceGetUuid_v2=cuDeviceGetUuid", "-DcuFuncGetParamInfo=absent"];
    c_library("stand-ins/cuda/libcuda.c", &driver.path("libcuda.so.580.65.06"), &older);
    assert_eq!(states(&machine.list()), ["cuda:0 ready"]);
}

#[test]
fn nvml_before_r510_gives_free_memory_through_the_older_call() {
    let (machine, driver) = machine("");
    let older = ["-ldl", "-DnvmlDeviceGetMemoryInfo_v2=absent"];
    c_library("stand-ins/cuda/nvml.c", &driver.path("libnvidia-ml.so.1"), &older);
    assert_eq!(entry(&machine.list(), "cuda:0")["mem_free"], 60 * GIB);
    let sample = machine.run(&["monitor", "--json", "--count", "1", "-d", "cuda"]).exits(0).json();
    assert_eq!(sample["devices"][0]["mem_used"], 20 * GIB);
}

#[test]
fn a_holder_is_not_taken_for_another_process_when_its_id_is_the_hosts() {
    let (machine, _) = machine("gpu0.mode 3 gpu0.holder 4000000");
    put(&machine, ".dockerenv", "");
    assert_eq!(states(&machine.list()), ["cuda:0 ready"]);
    // As with `--pid=host`.
    put(&machine, "proc/self/ns/net", "");
    symlink("pid:[4026531836]", machine.path("root/proc/self/ns/pid")).unwrap();
    assert_eq!(states(&machine.list()), ["cuda:0 device-busy"]);
}

#[test]
fn a_platforms_own_driver_folder_is_named_when_it_is_off_the_path_or_hidden() {
    for folder in ["/usr/lib/wsl/lib", "/run/opengl-driver/lib", "/usr/local/nvidia/lib64"] {
        let (machine, linux) = machine("cuInit 100 nvmlInit_v2 9");
        let provided = machine.path(&format!("root{folder}"));
        NvidiaDriver::install(&provided);
        let remedy = format!("Put {folder} first on LD_LIBRARY_PATH");
        refused(&machine.list(), "cuda", ["driver-mismatch", "hides it", &remedy]);

        fs::write(linux.path("libcuda.so.580.65.06"), "").unwrap();
        let report = machine.list();
        refused(&report, "cuda", ["driver-not-found", folder, &remedy]);
        assert!(report["selected"]["reason"].as_str().unwrap().contains("passed over cuda"));
        assert_eq!(states(&machine.env("LD_LIBRARY_PATH", provided).list()), ["cuda:0 ready"]);
    }
}

#[test]
fn with_no_driver_each_platform_gets_its_own_remedy() {
    for (marker, remedy) in [
        ("dev/dxg", "on Windows"),
        ("dev/dxg", "/usr/lib/wsl/lib"),
        ("etc/NIXOS", "/run/opengl-driver/lib"),
        ("run/secrets/kubernetes.io/token", "/usr/local/nvidia/lib64"),
    ] {
        let (machine, driver) = machine("nvmlInit_v2 9");
        fs::write(driver.path("libcuda.so.580.65.06"), "").unwrap();
        put_card(&machine, 0);
        put(&machine, marker, "");
        refused(&machine.list(), "cuda", ["driver-not-found", "libcuda.so.1", remedy]);
    }
    let (machine, _) = machine("version 10020");
    put(&machine, "dev/dxg", "");
    refused(&machine.list(), "cuda", ["driver-too-old", "10.2", "on Windows"]);
}
