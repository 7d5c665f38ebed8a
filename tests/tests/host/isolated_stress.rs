//! Isolated devices on the real backends, and the short forms of `scripts/soak`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use registry_tests::processes::{eventually, is_running};
use registry_tests::{Machine, Run, example};

fn stress(machine: &Machine, args: &[&str]) -> Command {
    let mut command = machine.program(example("stress"));
    command.arg(machine.plugin_dir()).args(args);
    command
}

#[track_caller]
fn survives(machine: &Machine, args: &[&str]) {
    print!("{}", Run::of(&mut stress(machine, args)).exits(0).stdout);
}

#[track_caller]
fn passes_check(machine: &Machine, args: &[&str], at_least: u64) {
    let run = machine.run(&[&["check", "--json", "--isolate"], args].concat());
    let record = run.exits(0).json()["devices"][0].take();
    assert!(record["passed"].as_u64().unwrap() >= at_least, "{}", record["passed"]);
}

/// The cases that depend most on how a device is reached.
const PART: [&str; 3] = ["contract", "graph", "gather/f32"];

#[test]
fn check_passes_on_cpu() {
    passes_check(&Machine::new(), &["--device", "cpu"], 1000);
}

#[test]
fn check_passes_on_lavapipe() {
    passes_check(&Machine::new().with_lavapipe(), &[&PART[..], &["-d", "wgpu:0"]].concat(), 30);
}

#[test]
fn check_passes_on_pjrt() {
    passes_check(&Machine::new().with_cpu_pjrt(), &[&PART[..], &["-d", "pjrt.cpu:0"]].concat(), 30);
}

#[test]
fn a_hundred_kills_give_only_errors_or_right_answers() {
    survives(&Machine::new(), &["kills", "100", "cpu"]);
}

#[test]
fn kills_on_devices_that_work_in_the_background() {
    survives(&Machine::new().with_lavapipe(), &["kills", "4", "wgpu:0"]);
    survives(&Machine::new().with_cpu_pjrt(), &["kills", "4", "pjrt.cpu:0"]);
}

#[test]
fn sixteen_threads_share_devices() {
    survives(&Machine::new(), &["threads", "4", "cpu"]);
}

#[test]
fn memory_runs_out_and_comes_back_on_cpu() {
    survives(&Machine::new(), &["memory", "cpu"]);
}

#[test]
fn memory_runs_out_and_comes_back_on_lavapipe() {
    survives(&Machine::new().with_lavapipe(), &["memory", "wgpu:0"]);
}

#[test]
fn memory_runs_out_and_comes_back_on_pjrt() {
    survives(&Machine::new().with_cpu_pjrt(), &["memory", "pjrt.cpu:0"]);
}

#[test]
fn a_stuck_worker_dies_with_its_killed_application() {
    for fork in [&[][..], &["fork"]] {
        let machine = Machine::new().with_file(&example("fragile"));
        let mut command = stress(&machine, &[&["parent", "stalled"], fork].concat());
        let mut parent = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let _keeps_the_fork_alive = parent.stdin.take();
        let lines = BufReader::new(parent.stdout.take().unwrap()).lines();
        let mut lines: Vec<String> = lines.take(1 + fork.len()).map(Result::unwrap).collect();
        lines.sort();
        let worker = lines[0].parse().unwrap();
        assert!(lines[1..].iter().all(|line| line.contains("forked from")), "{lines:?}");

        eventually("the worker stalled", || machine.path("stalled").exists());
        assert!(is_running(worker));
        parent.kill().unwrap();
        parent.wait().unwrap();
        eventually("the worker ended", || !is_running(worker));
    }
}
