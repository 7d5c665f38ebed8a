//! A forked child of a process that has used a driver. `programs/forks.rs` makes the checks.
#![cfg(target_os = "linux")]

use registry_tests::{Machine, Run, example};

fn survives(machine: &Machine, selector: &str, modes: &[&str]) {
    for mode in modes {
        let mut program = machine.program(example("forks"));
        Run::of(program.arg(machine.plugin_dir()).args([selector, mode])).exits(0);
    }
}

#[test]
fn a_child_opens_wgpu_again() {
    survives(&Machine::new().with_lavapipe(), "wgpu", &["", "isolated", "no-worker", "busy"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_child_runs_the_applications_exit_handlers_and_not_mesas() {
    let machine = Machine::new().with_lavapipe();
    let mut program = machine.program(example("forks"));
    let run = Run::of(program.arg(machine.plugin_dir()).args(["wgpu", "exit"])).exits(0);
    assert_eq!(run.stdout, "goodbye\ngoodbye\n");
}

#[test]
fn a_child_opens_pjrt_again() {
    survives(&Machine::new().with_cpu_pjrt(), "pjrt.cpu", &["", "no-worker"]);
}

#[test]
fn a_child_opens_cuda_again_even_if_another_library_started_it() {
    let (machine, _) = Machine::new().with_nvidia_driver("lib", "threads 1");
    survives(&machine, "cuda", &["", "isolated", "foreign"]);
}
