//! A low `ulimit` does no harm, or is named as the cause.
#![cfg(target_os = "linux")]

use registry_tests::{Machine, Run};

fn run_under(machine: &Machine, limit: &str, args: &[&str]) -> Run {
    let (command, mut shell) = (machine.command(args), machine.program("bash"));
    shell.args(["-c", &format!("ulimit {limit}; exec \"$0\" \"$@\"")]).arg(command.get_program());
    Run::of(shell.args(command.get_args()))
}

/// Whether it computed. If it didn't, it must have named `flag`.
#[track_caller]
fn works_or_names(machine: &Machine, flag: &str, limit: u32, device: &[&str]) -> bool {
    let args = [&["run", "add", "[40]", "[2]", "--device"], device].concat();
    let run = run_under(machine, &format!("{flag} {limit}"), &args);
    let works = run.code == Some(0) && run.stdout.contains("42");
    let names = run.code.is_some() && run.stderr.contains(&format!("`ulimit {flag}`"));
    assert!(works || names && !run.stderr.contains("worker_entry"), "{limit} {device:?}: {run:#?}");
    works
}

#[test]
fn too_few_open_files() {
    let machine = Machine::new().with_lavapipe().with_cpu_pjrt();
    for device in [&["cpu"][..], &["wgpu"], &["wgpu", "--isolate"], &["pjrt.cpu"], &["auto"]] {
        assert!(!works_or_names(&machine, "-n", 5, device));
        let enough = (6..=20).find(|&limit| works_or_names(&machine, "-n", limit, device));
        assert!(enough.is_some(), "{device:?} needs more than 20 files");
    }
}

#[test]
fn too_small_a_file_size() {
    let machine = Machine::new().with_lavapipe();
    assert!(works_or_names(&machine, "-f", 0, &["cpu"]));
    for limit in [0, 1000, 60_000] {
        assert!(!works_or_names(&machine, "-f", limit, &["cpu", "--isolate"]));
        works_or_names(&machine, "-f", limit, &["wgpu"]);
    }
    assert!(works_or_names(&machine, "-f", 70_000, &["cpu", "--isolate"]));
}
