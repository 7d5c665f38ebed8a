//! The files that `-o` and `--prometheus` write: whole or not at all, and losing nothing.
#![cfg(target_os = "linux")]

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use registry_host::{Registry, files};
use registry_tests::processes::eventually;
use registry_tests::{Machine, Run, c_library};

/// Each way to write the file `out/x.npy`, and what the file then begins with.
const WRITERS: [(&[&str], &[u8]); 2] = [
    (&["run", "relu", "[1]", "-o", "out/x.npy"], b"\x93NUMPY"),
    (&["monitor", "--count", "1", "--prometheus", "out/x.npy"], b"# HELP"),
];

/// A machine with the folder `out`. `script` is for `stand-ins/disk.c`.
fn machine(script: &[&str]) -> Machine {
    let machine = Machine::new();
    fs::create_dir(machine.path("out")).unwrap();
    if script.is_empty() {
        return machine;
    }
    let disk = machine.path("disk.so");
    c_library("stand-ins/disk.c", &disk, script);
    machine.env("LD_PRELOAD", disk)
}

fn contents_of_out(machine: &Machine) -> Vec<(String, Vec<u8>)> {
    let files = fs::read_dir(machine.path("out")).unwrap().flatten();
    files.map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap())).collect()
}

fn only_old() -> [(String, Vec<u8>); 1] {
    [("x.npy".into(), b"old".into())]
}

/// Sets how a command takes a signal, whatever the test runner inherited.
fn set_disposition(command: &mut Command, signal: i32, action: libc::sighandler_t) {
    let set = move || {
        // SAFETY: the action is `SIG_DFL` or `SIG_IGN`.
        unsafe { libc::signal(signal, action) };
        Ok(())
    };
    // SAFETY: `signal` is safe between fork and exec.
    unsafe { command.pre_exec(set) };
}

fn send(pid: u32, signal: i32) {
    // SAFETY: no memory is involved, and the process is a child that hasn't been reaped.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

#[test]
fn a_file_whose_other_tensors_would_be_lost_is_refused() {
    let machine = Machine::new();
    let device = Registry::builder().default_plugins(false).build().open("cpu").unwrap();
    let x = device.upload(&[1.0f32, -2.0], [2]).unwrap();
    let model = machine.path("model.safetensors");
    files::save(&model, &[("w", &x), ("b", &x)]).unwrap();
    symlink(&model, machine.path("link.npy")).unwrap();
    let before = fs::read(&model).unwrap();
    fs::write(machine.path("cut.safetensors"), &before[..before.len() - 1]).unwrap();
    let relu = |input, output| machine.run(&["run", "relu", input, "-o", output]);
    for input in ["model.safetensors:w", "[1]"] {
        for output in ["model.safetensors", "link.npy"] {
            relu(input, output).exits(2).complains("`w`").complains("would lose");
        }
    }
    relu("[1]", "cut.safetensors").exits(2).complains("would lose");
    assert_eq!(fs::read(&model).unwrap(), before);

    machine.run(&["run", "eigh", "[[2]]", "-o", "y.safetensors"]).exits(0);
    relu("y.safetensors:output0", "y.safetensors").exits(2).complains("`output1`");
    for output in ["y.safetensors", "y.npy"] {
        relu("[3]", output).exits(0);
        machine.run(&["run", "neg", output, "-o", output]).exits(0);
        assert_eq!(machine.run(&["run", "neg", output]).stdout, "[3.0]\n");
    }
}

#[test]
fn links_are_followed() {
    for (args, start) in WRITERS {
        let machine = machine(&[]);
        let (link, target) = (machine.path("out/x.npy"), machine.path("target"));
        symlink("../between", &link).unwrap();
        symlink("target", machine.path("between")).unwrap();
        // The first time, the link leads to nothing yet.
        for _ in 0..2 {
            machine.run(args).exits(0);
            assert!(link.is_symlink() && fs::read(&target).unwrap().starts_with(start));
            fs::write(&target, "old").unwrap();
        }
        fs::hard_link(&target, machine.path("twin")).unwrap();
        for old_len in [1, 1 << 20] {
            fs::write(&target, vec![b'!'; old_len]).unwrap();
            machine.run(args).exits(0);
            let twin = fs::read(machine.path("twin")).unwrap();
            assert!(twin.starts_with(start) && !twin.ends_with(b"!"));
        }
        fs::remove_file(&target).unwrap();
        symlink(&link, &target).unwrap();
        assert!(machine.run(args).complains("loop").code.is_some_and(|code| code != 0));
    }
}

#[test]
fn the_owner_and_the_mode_are_kept() {
    for script in [&[][..], &["-DNO_TMPFILE"], &["-DNO_CHOWN"]] {
        for (args, start) in WRITERS {
            let machine = machine(script);
            let path = machine.path("out/x.npy");
            fs::write(&path, "old").unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
            // Only root can give a file away. For another user the owner is that user.
            let _ = chown(&path, Some(1234), Some(5678));
            let status = || path.metadata().map(|it| (it.uid(), it.gid(), it.mode())).unwrap();
            let before = status();
            machine.run(args).exits(0);
            assert_eq!(status(), before);
            assert!(matches!(&contents_of_out(&machine)[..], [(_, new)] if new.starts_with(start)));
        }
    }
}

#[test]
fn a_full_disk_fails_the_work_and_leaves_the_old_file() {
    for script in [&["-DFULL"][..], &["-DFULL", "-DNO_TMPFILE"]] {
        for (args, _) in WRITERS {
            let machine = machine(script);
            fs::write(machine.path("out/x.npy"), "old").unwrap();
            machine.run(args).exits(1).complains("No space left");
            assert_eq!(contents_of_out(&machine), only_old());
        }
    }
}

#[test]
fn a_limit_on_file_size_fails_the_work_and_leaves_nothing() {
    let machine = machine(&[]);
    let run = machine.command(&["run", "full", "--attr", "shape=100000", "-o", "out/x.npy"]);
    let mut shell = machine.program("sh");
    shell.args(["-c", "ulimit -f 8 && exec \"$0\" \"$@\""]).arg(run.get_program());
    Run::of(shell.args(run.get_args())).exits(1).complains("File too large");
    assert_eq!(contents_of_out(&machine), []);
}

#[test]
fn a_signal_during_a_write_leaves_only_the_old_file() {
    let cases = [
        (&["-DSTALLED"][..], &[libc::SIGINT, libc::SIGKILL][..]),
        (&["-DSTALLED", "-DNO_TMPFILE"], &[libc::SIGINT, libc::SIGTERM, libc::SIGHUP]),
    ];
    for (script, signals) in cases {
        let machine = machine(script);
        fs::write(machine.path("out/x.npy"), "old").unwrap();
        for (&signal, (args, _)) in signals.iter().flat_map(|it| WRITERS.map(|way| (it, way))) {
            let mut command = machine.command(args);
            set_disposition(&mut command, signal, libc::SIG_DFL);
            let mut child = command.stdout(Stdio::null()).spawn().unwrap();
            eventually("it began to write", || fs::remove_file(machine.path("stalled")).is_ok());
            let named = script.contains(&"-DNO_TMPFILE");
            assert_eq!(contents_of_out(&machine).len(), 1 + usize::from(named));
            send(child.id(), signal);
            assert_eq!(child.wait().unwrap().signal(), Some(signal));
            assert_eq!(contents_of_out(&machine), only_old());
        }
    }
}

#[test]
fn a_signal_that_was_ignored_stays_ignored() {
    let machine = machine(&[]);
    let mut command = machine.command(&["monitor", "--interval", "5", "--prometheus", "out/x"]);
    set_disposition(&mut command, libc::SIGHUP, libc::SIG_IGN);
    let mut child = command.spawn().unwrap();
    for _ in 0..3 {
        eventually("it wrote a sample", || fs::remove_file(machine.path("out/x")).is_ok());
        send(child.id(), libc::SIGHUP);
    }
    send(child.id(), libc::SIGTERM);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
}
