//! How the PJRT plugin finds libraries, and what it says of good and broken ones.

use registry_tests::{Machine, PjrtStandIn, dependency, entry};
use serde_json::{Value, json};

const VARIABLE: &str = "PJRT_NAMES_AND_LIBRARY_PATHS";

/// A machine whose variable names one stand-in for each label.
fn machine_with(libraries: &[(&str, &[&str])]) -> (Machine, Vec<PjrtStandIn>) {
    let machine = Machine::new().with_plugin("pjrt");
    let (mut named, mut built) = (Vec::new(), Vec::new());
    for (label, script) in libraries {
        let library = PjrtStandIn::new(&machine.path(&format!("{label}.so")), script);
        named.push(format!("{label}:{}", library.path.display()));
        built.push(library);
    }
    (machine.env(VARIABLE, named.join(",")), built)
}

#[track_caller]
fn assert_ready(report: &Value, id: &str) {
    assert_eq!(entry(report, id)["status"], json!({"state": "ready"}), "{id}");
}

/// The status of an entry that is unavailable for a reason of this kind, which has a remedy.
#[track_caller]
fn reason<'a>(report: &'a Value, id: &str, kind: &str) -> &'a Value {
    let status = &entry(report, id)["status"];
    assert_eq!(status["kind"], kind, "{status:#}");
    assert!(status["remedy"].is_string(), "{status:#}");
    status
}

#[test]
fn the_real_library_describes_each_device_and_prints_nothing() {
    let run = Machine::new().with_cpu_pjrt().run(&["list", "--json"]).exits(0);
    assert_eq!(run.stderr, "");
    let report = run.json();
    for index in 0..4 {
        let id = format!("pjrt.cpu:{index}");
        assert_ready(&report, &id);
        let (device, details) = (entry(&report, &id), &entry(&report, &id)["details"]);
        assert_eq!(device["device_type"], "cpu");
        assert_eq!(device["mem_total"], Value::Null);
        assert_eq!(details["api_version"], "0.81");
        assert_eq!(details["addressable"], true);
        assert_eq!(details["process_index"], 0);
        assert_eq!(details["global_id"], index);
        assert_eq!(details["local_hardware_id"], index);
        assert!(details["description"].is_string() && details["attributes"].is_object());
        assert!(details["memories"].as_array().unwrap().contains(&details["default_memory"]));
        let stats = details["memory_stats"].as_object().unwrap();
        assert!(stats.len() == 11 && stats.values().all(Value::is_null));
    }
}

#[test]
fn with_no_library_it_says_where_it_looked() {
    let report = Machine::new().with_plugin("pjrt").env("PATH", "").list();
    assert_eq!(reason(&report, "pjrt", "driver-not-found")["details"]["tried"][0], VARIABLE);
}

#[test]
fn libraries_are_found_in_each_sort_of_python_environment() {
    for variable in ["VIRTUAL_ENV", "CONDA_PREFIX", "PATH"] {
        let machine = Machine::new().with_plugin("pjrt");
        let packages = machine.path("env/lib/python3.12/site-packages");
        PjrtStandIn::new(&packages.join("jax_plugins/xla_cuda13/xla_cuda_plugin.so"), &[]);
        let cpu = packages.join("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so");
        PjrtStandIn::new(&cpu, &["PLATFORM=\"cpu\""]);
        std::fs::create_dir(machine.path("env/bin")).unwrap();
        std::fs::write(machine.path("env/bin/python3"), "").unwrap();
        std::fs::write(machine.path("env/pyvenv.cfg"), "").unwrap();

        let value = machine.path(if variable == "PATH" { "env/bin" } else { "env" });
        let report = machine.env(variable, value).list();
        assert_ready(&report, "pjrt.cuda:1");
        assert_eq!(
            entry(&report, "pjrt.cpu:0")["source"],
            json!({"kind": "python", "detail": cpu})
        );
    }
}

#[test]
fn a_bare_library_in_a_plugin_directory_is_adopted() {
    let machine = Machine::new().with_plugin("pjrt");
    let library = PjrtStandIn::new(&machine.path("pjrt_acme_plugin.so"), &["PLATFORM=\"acme\""]);
    let report = machine.with_file(&library.path).list();
    assert_ready(&report, "pjrt.acme:0");
    assert_eq!(entry(&report, "pjrt.acme:0")["mem_free"], (1 << 30) - 1000);
}

#[test]
fn a_json_configuration_gives_the_library_and_its_options() {
    let (machine, built) = machine_with(&[("cuda", &[])]);
    let config = json!({"library_path": "cuda.so", "create_options": {"preallocate": true}});
    std::fs::write(machine.path("config.json"), config.to_string()).unwrap();
    let named = format!("cuda:{}", machine.path("config.json").display());
    let machine = machine.env(VARIABLE, named);
    assert_ready(&machine.list(), "pjrt.cuda:0");
    let client = &built[0].calls()[1];
    assert!(client.contains("preallocate=1") && !client.contains("preallocate=0"), "{client}");
}

#[test]
fn a_whole_number_is_an_option_of_either_type_and_a_bad_option_is_named() {
    let library = dependency("pjrt/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so");
    let list = |options: &str| {
        let machine = Machine::new().with_plugin("pjrt");
        let config = format!("{{\"library_path\": {library:?}, \"create_options\": {options}}}");
        let file = machine.path("CONFIG.JSON");
        std::fs::write(&file, config).unwrap();
        machine.env(VARIABLE, format!("cpu:{}", file.display())).list()
    };
    let report = list(r#"{"cpu_device_count": 2.0}"#);
    let entries = report["entries"].as_array().unwrap();
    assert_eq!(entries.iter().filter(|entry| entry["kind"] == "pjrt").count(), 2);
    assert_ready(&report, "pjrt.cpu:1");
    for value in ["2.5", "\"2\"", "null"] {
        let report = list(&format!("{{\"cpu_device_count\": {value}}}"));
        let message = &reason(&report, "pjrt.cpu", "probe-failed")["message"];
        assert!(message.as_str().unwrap().contains("option `cpu_device_count`"), "{message}");
    }

    // The stand-in wants a float for the options that begin with `memory`.
    let (machine, _) = machine_with(&[("cuda", &["FLOAT_OPTIONS=\"memory\""])]);
    let options = json!({"memory_fraction": 1, "memory_headroom": 2});
    let config = json!({"library_path": "cuda.so", "create_options": options});
    std::fs::write(machine.path("config.json"), config.to_string()).unwrap();
    let named = format!("cuda:{}", machine.path("config.json").display());
    assert_ready(&machine.env(VARIABLE, named).list(), "pjrt.cuda:0");
}

#[test]
fn a_gpu_library_is_quiet_and_takes_no_memory_in_advance() {
    let (machine, built) = machine_with(&[
        ("cuda", &["UNKNOWN_OPTION=\"should_stage_host_to_device_transfers\""]),
        ("cpu", &["PLATFORM=\"cpu\""]),
        ("acme", &["PLATFORM=\"acme\"", "UNKNOWN_OPTION=\"preallocate\""]),
    ]);
    let report = machine.list();
    assert_eq!(
        built[0].calls()[..2],
        ["loaded, log level 3", "client preallocate=0 memory_fraction"]
    );
    assert_eq!(built[1].calls()[1], "client");
    assert_ready(&report, "pjrt.acme:0");

    let gpu = entry(&report, "pjrt.cuda:0");
    assert_eq!((&gpu["vendor_id"], &gpu["compute_class"]), (&json!(0x10de), &json!("sm_90")));
    assert_eq!(gpu["mem_total"], Value::Null, "the allocator's limit isn't the card's size");
    assert_eq!(gpu["details"]["attributes"]["coords"], json!([1, 2, 3]));
    assert_eq!(gpu["details"]["memory_stats"]["bytes_limit"], 1 << 30);
    assert_eq!(gpu["details"]["memory_stats"]["num_allocs"], Value::Null);
}

#[test]
fn a_mask_hides_the_cuda_library_s_devices() {
    let (machine, _) = machine_with(&[("cuda", &[])]);
    let report = machine.env("CUDA_VISIBLE_DEVICES", "").list();
    let details = &reason(&report, "pjrt.cuda", "hidden")["details"];
    assert_eq!(details, &json!({"variable": "CUDA_VISIBLE_DEVICES", "value": ""}));
}

#[test]
fn a_mask_that_shows_the_first_card_is_not_blamed_for_its_absence() {
    let (machine, _) =
        machine_with(&[("cuda", &["ON_CREATE=return fail(9, \"No visible GPU devices.\")"])]);
    reason(&machine.env("CUDA_VISIBLE_DEVICES", "0").list(), "pjrt.cuda", "no-device");
}

#[test]
fn tables_of_other_lengths_work_or_give_both_versions() {
    let (machine, _) = machine_with(&[
        ("longer", &["MINOR=140", "GROWTH=64"]),
        ("shorter", &["MINOR=40", "TABLE_END=PJRT_Buffer_IsOnCpu"]),
        ("nulls", &["BARE=1"]),
        ("stubs", &["BARE=2"]),
        ("ancient", &["MINOR=3", "TABLE_END=PJRT_Client_Compile"]),
        ("major", &["MAJOR=1", "MINOR=0"]),
        ("distant", &["MINOR=900", "GROWTH=4096"]),
    ]);
    let report = machine.list();
    for label in ["longer", "shorter", "nulls", "stubs"] {
        assert_ready(&report, &format!("pjrt.{label}:1"));
    }
    assert_eq!(entry(&report, "pjrt.stubs:0")["details"]["global_id"], Value::Null);
    for (id, kind, version) in [
        ("pjrt.ancient", "driver-too-old", "0.3"),
        ("pjrt.major", "abi-mismatch", "1.0"),
        ("pjrt.distant", "abi-mismatch", "0.900"),
    ] {
        let status = reason(&report, id, kind);
        let message = status["message"].as_str().unwrap();
        assert_eq!(status["details"]["found"], version);
        assert!(message.contains(version) && message.contains("0.54"), "{message}");
    }
}

#[test]
fn one_broken_library_hides_no_other() {
    let (machine, built) = machine_with(&[
        ("crashes", &["ON_CREATE=*(volatile int *)0 = 0"]),
        ("exits", &["ON_CREATE=exit(1)"]),
        ("hangs", &["ON_CREATE=for (;;) pause()"]),
        ("fails", &["ON_CREATE=return fail(13, \"the firmware is sulking\")"]),
        ("empty", &["DEVICES=0"]),
        ("other", &["GetPjrtApi=GetOtherApi"]),
        ("sound", &["LOCAL_DEVICES=1"]),
    ]);
    std::fs::write(machine.path("text.so"), "not a library").unwrap();
    let mut named = vec!["text:text.so".to_owned(), "gone:gone.so".into(), "pathless".into()];
    for library in &built {
        let label = library.path.file_stem().unwrap().display();
        named.push(format!("{label}:{}", library.path.display()));
    }
    let machine = machine.env(VARIABLE, named.join(","));
    let report = machine.run(&["list", "--json", "--timeout", "5"]).exits(0).json();

    assert_ready(&report, "pjrt.sound:0");
    for (id, kind) in [
        ("pjrt.sound:1", "no-device"),
        ("pjrt.crashes", "probe-crashed"),
        ("pjrt.exits", "probe-crashed"),
        ("pjrt.hangs", "probe-timed-out"),
        ("pjrt.empty", "no-device"),
        ("pjrt.other", "not-a-plugin"),
        ("pjrt.text", "load-failed"),
        ("pjrt.gone", "driver-not-found"),
        ("pjrt.invalid", "probe-failed"),
    ] {
        reason(&report, id, kind);
    }
    let failed = reason(&report, "pjrt.fails", "probe-failed");
    assert_eq!(failed["details"]["code"], 13);
    assert!(failed["message"].as_str().unwrap().contains("the firmware is sulking"));
}

#[test]
fn a_tpu_library_is_not_loaded_without_a_tpu() {
    let machine = Machine::new().with_plugin("pjrt");
    let library = PjrtStandIn::new(&machine.path("libtpu.so"), &["PLATFORM=\"tpu\""]);
    let machine = machine.env(VARIABLE, format!("mine:{}", library.path.display()));
    reason(&machine.list(), "pjrt.mine", "no-device");
    assert_eq!(library.calls(), [""; 0]);
}

#[test]
fn recent_tpus_are_found_and_claim_no_64_bit_types() {
    for model in ["0x007c", "0x0083"] {
        let (machine, _) = machine_with(&[("tpu", &["PLATFORM=\"tpu\""])]);
        let machine = machine.with_own_root();
        let chip = machine.path("root/sys/bus/pci/devices/0000:00:04.0");
        std::fs::create_dir_all(&chip).unwrap();
        for (file, text) in [("vendor", "0x1ae0"), ("device", model), ("class", "0xff0000")] {
            std::fs::write(chip.join(file), text).unwrap();
        }
        let report = machine.list();
        assert_ready(&report, "pjrt.tpu:0");
        let dtypes = entry(&report, "pjrt.tpu:0")["dtypes"].as_array().unwrap();
        let has = |name: &str| dtypes.contains(&json!(name));
        assert!(
            has("f32") && has("bf16") && has("i32") && !has("f64") && !has("i64"),
            "{dtypes:?}"
        );
    }
}

#[test]
fn an_unknown_xla_flag_ends_only_the_probe() {
    let report = Machine::new().with_cpu_pjrt().env("XLA_FLAGS", "--xla_no_such_flag").list();
    let output = &reason(&report, "pjrt.cpu", "probe-crashed")["details"]["output"];
    assert!(output.as_str().unwrap().contains("xla_no_such_flag"), "{output}");
}

#[test]
fn a_library_named_twice_is_listed_once() {
    let library = dependency("pjrt/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so");
    let report = Machine::new().with_cpu_pjrt().env("PYTHONPATH", dependency("pjrt")).list();
    let entries = report["entries"].as_array().unwrap().iter();
    let sources: Vec<_> =
        entries.filter(|entry| entry["kind"] == "pjrt").map(|entry| &entry["source"]).collect();
    assert_eq!(sources, [&json!({"kind": "environment", "detail": library}); 4]);
}
