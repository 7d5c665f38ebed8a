//! Plugins built from the frozen interface, loaded by this host.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use registry_host::{Attrs, CustomKernel, Device, DeviceError, Registry};
use registry_tests::{Machine, Run, binary, build_outside, entry, repository};
use serde_json::json;

/// What the `dev` profile would do to the plugin's own crate.
const DEBUG: &[&str] = &[
    "package.registry-core.opt-level=0",
    "package.registry-core.debug-assertions=true",
    "package.registry-core.overflow-checks=true",
];

/// Builds `SOURCE.rs` as `library`, after `edit` has had its way with the layout.
fn build(source: &str, library: &str, settings: &[&str], edit: fn(String) -> String) -> PathBuf {
    let frozen = repository().join("tests/frozen");
    let folder = tempfile::tempdir().unwrap();
    let copy = |from: &str, to: &str, edit: &dyn Fn(String) -> String| {
        let text = fs::read_to_string(frozen.join(from)).unwrap();
        fs::write(folder.path().join(to), edit(text)).unwrap();
    };
    let root = format!("{source}.rs");
    for file in [&root, "tables.rs", "kernels.rs"] {
        copy(file, file, &|text| text);
    }
    copy("v1.rs", "v1.rs", &edit);
    copy("Cargo.toml.in", "Cargo.toml", &|text| {
        let version = if source == "later" { "1.9.0" } else { "1.0.0" };
        text.replace("{version}", version).replace("{library}", library).replace("{source}", &root)
    });
    let built = build_outside(folder.path(), library, settings);
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(built.file_name().unwrap());
    fs::copy(built, &kept).unwrap();
    kept
}

fn both(profile: &str, settings: &[&str]) -> [PathBuf; 2] {
    ["first", "later"].map(|name| build(name, &format!("{name}_{profile}"), settings, |v1| v1))
}

static IN_DEBUG: LazyLock<[PathBuf; 2]> = LazyLock::new(|| both("debug", DEBUG));
static IN_RELEASE: LazyLock<[PathBuf; 2]> = LazyLock::new(|| both("release", &[]));

fn machine(first: &Path, later: &Path) -> Machine {
    Machine::new().with_file(first).with_file(later)
}

#[test]
fn both_are_listed_with_all_that_this_host_can_understand() {
    let machine = machine(&IN_RELEASE[0], &IN_RELEASE[1]);
    let report = machine.list();
    for id in ["first:0", "later:0"] {
        let listed = entry(&report, id);
        assert_eq!(listed["status"]["state"], "ready");
        assert_eq!((&listed["execution"], &listed["dtypes"]), (&json!("partial"), &json!(["f32"])));
    }
    assert_eq!(entry(&report, "later:0")["device_type"], "other");
    for id in ["first:1", "later:2"] {
        let status = &entry(&report, id)["status"];
        assert_eq!(status["kind"], "driver-not-ready");
        assert_eq!(status["details"]["code"], 7);
    }
    let status = &entry(&report, "later:1")["status"];
    assert_eq!(status["kind"], "laser-misaligned");
    assert_eq!(status["details"], json!({"microns": 3}));
    let unreadable = entry(&report, "later:3");
    assert_eq!(unreadable["device_name"], "Later");
    assert_eq!(unreadable["status"]["kind"], "probe-failed");
    assert!(unreadable["status"]["message"].as_str().unwrap().contains("hibernating"));

    let refused = machine.run(&["run", "neg", "[1]", "--device", "later:1"]).exits(3);
    refused.complains("off by 3 microns").complains("Tap it.");
    let inspected = machine.run(&["inspect", IN_RELEASE[1].to_str().unwrap(), "--json"]);
    assert_eq!(inspected.exits(0).json()["core"], "1.9.0");
}

#[test]
fn an_error_or_a_dtype_that_this_host_lacks_is_a_clear_failure() {
    let machine = Machine::new().with_file(&IN_RELEASE[1]);
    let run = |op| machine.run(&["run", op, "[1]", "--device", "later:0"]).exits(1);
    run("later.overheat").complains("too hot to go on");
    run("later.quantise").complains("f8e4m3");
}

/// A library is never unloaded, so each order gets a process: this test, run again with it set.
#[test]
fn both_compute_in_one_process_in_either_order_and_profile() {
    if let Ok(order) = env::var("LOAD_ORDER") {
        let builder = Registry::builder().default_plugins(false).worker(binary());
        let registry = builder.plugin_dir("plugins").build();
        let devices: Vec<_> = order.split(' ').map(|id| registry.open(id).unwrap()).collect();
        return devices.iter().for_each(computes);
    }
    let this_test = std::thread::current().name().unwrap().to_owned();
    for (first, later) in [(&IN_DEBUG[0], &IN_RELEASE[1]), (&IN_RELEASE[0], &IN_DEBUG[1])] {
        for order in ["first:0 later:0", "later:0 first:0"] {
            let machine = machine(first, later);
            let mut again = machine.program(env::current_exe().unwrap());
            again.env("LOAD_ORDER", order).env("REGISTRY_TESTS_PREBUILT", "1");
            let run = Run::of(again.args(["--exact", &this_test])).exits(0);
            assert!(run.stdout.contains("1 passed"), "{}", run.stdout);
        }
    }
}

fn computes(device: &Device) {
    let a = device.upload(&[1.0f32, 2.0, 3.0, 4.0], [2, 2]).unwrap();
    let b = device.upload(&[10.0f32, 20.0], [2]).unwrap();
    let mapped = device.run("map", &[&a, &b], &Attrs::new().with("expr", "a*b-0.5")).unwrap();
    assert_eq!(mapped[0].to_vec::<f32>().unwrap(), [9.5, 39.5, 29.5, 79.5]);

    let scale = CustomKernel::with_attachment("frozen.scale", Attrs::new().with("by", 1.5), b"abc");
    let scaled = scale.unwrap().run(device, &[&b]).unwrap();
    assert_eq!(scaled[0].to_vec::<f32>().unwrap(), [18.0, 33.0]);
    assert_eq!(device.metrics().unwrap().temperature_celsius, Some(40.5));

    // The first's `pool` is called, and says so. The later's has another layout and is left alone.
    match device.id() {
        "first:0" => assert!(device.trim().unwrap_err().to_string().contains("trim was called")),
        _ => device.trim().unwrap(),
    }
    let error = device.upload(&[0.0f32; 2000], [2000]).unwrap_err();
    assert!(matches!(error.device_error(), Some(DeviceError::OutOfMemory { .. })), "{error}");
}

#[test]
fn a_plugin_whose_layout_differs_is_refused() {
    let swap_fields = |v1: String| {
        let fields = ["    pub offset: usize,\n", "    pub shape: RSlice<'a, usize>,\n"];
        v1.replace(&fields.concat(), &[fields[1], fields[0]].concat())
    };
    let machine = Machine::new().with_file(&build("first", "altered", DEBUG, swap_fields));
    assert_eq!(entry(&machine.list(), "first")["status"]["kind"], "abi-mismatch");
}
