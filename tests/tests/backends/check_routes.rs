//! `registry-host check` passes on the real plugins, through software drivers.

use registry_tests::Machine;

#[track_caller]
fn passes(machine: &Machine, args: &[&str]) {
    let run = machine.run(&[&["check", "--json"], args].concat());
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    let record = run.json()["devices"][0].take();
    assert!(record["passed"].as_u64().unwrap() > 1000, "{}", record["passed"]);
    for case in record["cases"].as_array().unwrap().iter().filter(|case| case["status"] != "passed")
    {
        assert!(case["name"].as_str().unwrap().contains("f64"), "{case}");
    }
}

#[test]
fn lavapipe() {
    passes(&Machine::new().with_lavapipe(), &["--device", "wgpu:0"]);
}

#[test]
fn lavapipe_decomposed() {
    passes(&Machine::new().with_lavapipe(), &["--device", "wgpu:0", "--decomposed"]);
}

#[test]
fn cpu_pjrt() {
    passes(&Machine::new().with_cpu_pjrt(), &["--device", "pjrt.cpu:0"]);
}

#[test]
fn cpu_pjrt_decomposed() {
    passes(&Machine::new().with_cpu_pjrt(), &["--device", "pjrt.cpu:0", "--decomposed"]);
}
