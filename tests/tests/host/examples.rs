//! The examples. GPT-2 and training run on every route that needs no GPU.

use std::path::PathBuf;
use std::sync::OnceLock;

use registry_tests::{Machine, Run, host_example, repository};
use serde_json::Value;

/// A command of an example, which finds the machine's plugins.
fn example(machine: &Machine, name: &str) -> std::process::Command {
    let mut command = machine.program(host_example(name));
    command.env("REGISTRY_HOST_PLUGIN_PATH", machine.plugin_dir());
    command
}

/// The default model, which the example downloads once.
fn model() -> &'static PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let cache = repository().join(".deps/models");
        let mut fetch = std::process::Command::new(host_example("gpt2"));
        Run::of(fetch.env("XDG_CACHE_HOME", &cache).args(["--tokens", "0", "--device", "cpu"]))
            .exits(0);
        cache.join("registry-host/distilbert--distilgpt2")
    })
}

/// The fixture is what `transformers` generates; `tests/python/gpt2_reference.py` records it.
fn generates_as_transformers_does(machine: &Machine, device: &str) {
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../../fixtures/distilgpt2.json")).unwrap();
    assert_eq!(cases.len(), 3);
    for case in cases {
        let mut gpt2 = example(machine, "gpt2");
        gpt2.arg(case["text"].as_str().unwrap()).arg("--model").arg(model());
        let report =
            Run::of(gpt2.args(["--device", device, "--tokens", "12", "--json"])).exits(0).json();
        assert_eq!(report["device"], device);
        assert_eq!((&report["prompt"], &report["tokens"]), (&case["prompt"], &case["tokens"]));
        assert_eq!(report["graphs_compiled"], 1);
    }
}

#[test]
fn gpt2_on_cpu() {
    generates_as_transformers_does(&Machine::new(), "cpu:0");
}

#[test]
fn gpt2_on_wgpu() {
    generates_as_transformers_does(&Machine::new().with_lavapipe(), "wgpu:0");
}

#[test]
fn gpt2_on_pjrt() {
    generates_as_transformers_does(&Machine::new().with_cpu_pjrt(), "pjrt.cpu:0");
}

#[test]
fn the_training_loss_falls_on_every_route() {
    let machine = Machine::new().with_lavapipe().with_cpu_pjrt();
    for device in ["cpu:0", "wgpu:0", "pjrt.cpu:0"] {
        let printed = Run::of(example(&machine, "train").arg(device)).exits(0).stdout;
        let loss = |line: &str| line.split_whitespace().nth(3).unwrap().parse().unwrap();
        let losses: Vec<f64> = printed.lines().map(loss).collect();
        assert!(losses[0] > 0.9 && losses[4] < 0.05 && printed.contains(device), "{printed}");
    }
}

#[test]
fn an_application_links_in_a_backend_of_its_own() {
    let run = Run::of(&mut example(&Machine::new(), "own_backend")).exits(0);
    assert_eq!(run.stdout, "acme:0 gives [0, 1, 0, 1]\n");
}
