//! `Monitor` and `registry-host monitor`.

use std::time::Duration;

use registry_host::{DType, Monitor, Registry};
use registry_tests::Machine;
use serde_json::Value;

fn lines(machine: &Machine, args: &[&str]) -> Vec<Value> {
    let run = machine.run(&[&["monitor", "--json", "--interval", "10"], args].concat()).exits(0);
    run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn json_lines_have_real_figures_and_null_for_unknown_ones() {
    let samples = lines(&Machine::new().with_lavapipe(), &["--count", "3"]);
    assert_eq!(samples.len(), 3);
    assert!(samples[0]["time"].as_f64() < samples[2]["time"].as_f64());
    let devices = samples[2]["devices"].as_array().unwrap();
    let device = |id: &str| devices.iter().find(|device| device["id"] == id).unwrap();
    let (total, used) = (
        device("cpu:0")["mem_total"].as_u64().unwrap(),
        device("cpu:0")["mem_used"].as_u64().unwrap(),
    );
    assert!(0 < used && used < total);
    for unknown in ["power_watts", "pool_used", "error"] {
        assert_eq!(device("wgpu:0").get(unknown), Some(&Value::Null));
    }
}

#[test]
fn prometheus_text_leaves_out_unknown_figures_and_replaces_its_file() {
    let machine = Machine::new();
    let printed = machine.run(&["monitor", "--prometheus"]).exits(0).stdout;
    machine
        .run(&["monitor", "--prometheus", "gpus.prom", "--count", "2", "--interval", "1"])
        .exits(0);
    for text in [printed, std::fs::read_to_string(machine.path("gpus.prom")).unwrap()] {
        assert_eq!(
            text.matches("# TYPE registry_host_device_memory_total_bytes gauge\n").count(),
            1
        );
        assert!(
            text.contains("registry_host_device_up{id=\"cpu:0\"") && !text.contains("pcie"),
            "{text}"
        );
    }
}

#[test]
fn a_pipe_gets_plain_tables_and_an_absent_device_its_reason() {
    let machine = Machine::new();
    let printed = machine.run(&["monitor", "--count", "2", "--interval", "1"]).exits(0).stdout;
    assert!(printed.matches("cpu:0").count() == 2 && !printed.contains('\x1b'), "{printed}");
    machine.run(&["monitor", "--device", "cuda"]).exits(3).complains("not-installed");
}

#[test]
fn a_tracked_device_reports_its_pool_until_it_is_dropped() {
    let registry = Registry::builder().default_plugins(false).build();
    let (device, mut monitor) =
        (registry.open("cpu").unwrap(), Monitor::new(&registry, "cpu").unwrap());
    monitor.track(&device);
    let mut pool = || {
        let metrics = monitor.sample().devices.remove(0).metrics;
        (metrics.pool_used, metrics.pool_peak)
    };
    let tensor = device.zeros(DType::F32, [1 << 20]).unwrap();
    assert_eq!(pool(), (Some(4 << 20), Some(4 << 20)));
    drop(tensor);
    assert_eq!(pool(), (Some(0), Some(4 << 20)));
    drop(device);
    assert_eq!(pool(), (None, None));
}

#[test]
fn the_sampler_keeps_only_the_newest_samples() {
    let monitor = Monitor::new(&Registry::builder().default_plugins(false).build(), "cpu").unwrap();
    let sampler = monitor.start(Duration::from_millis(1), 4).unwrap();
    let first = sampler.history()[0].time;
    while sampler.history()[0].time == first {
        std::thread::sleep(Duration::from_millis(1));
    }
    let history = sampler.history();
    assert!(history.len() == 4 && history.is_sorted_by(|a, b| a.time < b.time));
}
